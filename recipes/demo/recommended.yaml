# Nothing has clearly beaten GRPO on a real model, and no saving on a CPU keeps its update. See docs/methods.md.
extends: grpo.yaml
output_dir: runs/demo-recommended
