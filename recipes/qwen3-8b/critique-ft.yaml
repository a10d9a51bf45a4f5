# Critique FT: cross-entropy on a teacher's critique of each sample.
# It needs a teacher: add --teacher_model NAME --teacher_base_url http://HOST:PORT/v1
extends: grpo.yaml
method: critique_ft
beta: 0
output_dir: runs/Qwen3-8B-Critique-FT
