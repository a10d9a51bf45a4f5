# GRPO, and each unsolved problem is tried again from the first half of its `trace`.
extends: grpo.yaml
method: prefix
filter_groups: true
output_dir: runs/demo-prefix
