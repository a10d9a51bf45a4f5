# Critique FT: cross-entropy on a teacher's critique of each sample.
# It needs a teacher: add --teacher_model NAME --teacher_base_url http://HOST:PORT/v1
extends: grpo.yaml
method: critique_ft
beta: 0
critique_max_completion_length: 256
output_dir: runs/demo-critique-ft
