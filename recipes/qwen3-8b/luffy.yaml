# LUFFY: one place in each group goes to an expert's trace. DAPO-Math-17k has none, so a teacher writes them.
# It needs a teacher: add --teacher_model NAME --teacher_base_url http://HOST:PORT/v1
# Or take them from data that has some:
#   --trace_source column --dataset_name Elliott/Openr1-Math-46k-8192 --trace_column target
extends: grpo.yaml
method: luffy
beta: 0
scale_rewards: none
loss_type: dr_grpo
entropy_coef: 0.001
trace_source: teacher
teacher_max_completion_length: 8192
teacher_concurrency: 64
teacher_timeout: 900
output_dir: runs/Qwen3-8B-LUFFY
