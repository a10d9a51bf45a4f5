# GRPO without the work that teaches nothing: groups that are all right or all wrong, and the reference model.
extends: grpo.yaml
filter_groups: true
beta: 0
output_dir: runs/demo-recommended
