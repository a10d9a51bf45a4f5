# Code and maths in one run, for code_task.py. Each reward returns None for the other's problems.
model_name_or_path: Qwen/Qwen3-0.6B
dataset_name: code_problems.jsonl  # beside this file
reward_funcs: [math_reward, code_task.unit_tests]
output_dir: runs/code
drop_benchmark_overlap: false  # the problems were written for this example

instruction: "Be brief. Put code in one ```python block, and end any other reply with a line `Answer: <answer>`."
chat_template_kwargs:
  enable_thinking: false

# 20 rollouts of 2 problems x 4 completions, one update each
max_steps: 20
num_generations: 4
generation_batch_size: 8
per_device_train_batch_size: 4
gradient_accumulation_steps: 2
max_completion_length: 192
rewrite_max_completion_length: 128

optim: adafactor
learning_rate: 5.0e-6
lr_scheduler_type: constant
save_steps: 10
save_only_model: true
logging_steps: 1
