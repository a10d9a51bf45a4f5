model_name_or_path: model
dataset_name: problems.jsonl
output_dir: run
system_prompt: Be brief.
instruction: Give the number.
chat_template_kwargs:
  enable_thinking: false
lenient_grading: true
reward_funcs: [tests.released.functions.starts_right]
rewrite_func: tests.released.functions.politely
rewrite_checks: [tests.released.functions.is_about_cups]

# 4 rollouts of 4 problems x 4 completions, two updates each
max_steps: 8
num_generations: 4
generation_batch_size: 16
per_device_train_batch_size: 4
gradient_accumulation_steps: 2
max_completion_length: 3
beta: 0.02
hard_kl_scale: 0.5
seed: 7

use_cpu: true
bf16: false
dtype: float32
optim: adamw_torch
learning_rate: 1.0e-3
lr_scheduler_type: linear
activation_checkpointing: false
save_steps: 2
benchmarks: [amc23=amc23.jsonl]
logging_steps: 2
report_to: none
