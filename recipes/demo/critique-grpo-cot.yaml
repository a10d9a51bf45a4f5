# Critique-GRPO, with the policy's own account of its errors. `--critic teacher` has a teacher write it.
extends: critique-grpo-simple.yaml
critic: policy
output_dir: runs/demo-critique-grpo-cot
