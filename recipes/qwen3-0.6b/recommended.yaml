# GRPO, which nothing has clearly beaten on a real model. See docs/methods.md.
extends: grpo.yaml
output_dir: runs/Qwen3-0.6B-recommended
