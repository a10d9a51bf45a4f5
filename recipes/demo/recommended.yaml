# Nothing has beaten GRPO on a real model, and a CPU has no saving that leaves its update as it is. See docs/methods.md.
extends: grpo.yaml
output_dir: runs/demo-recommended
