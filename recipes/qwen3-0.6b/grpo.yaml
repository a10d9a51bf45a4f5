# The baseline: the same run without the method.
extends: clpo.yaml
restructure: none
filter_groups: false
hard_kl_scale: 1.0
rewrite_judge:
output_dir: runs/Qwen3-0.6B-GRPO
