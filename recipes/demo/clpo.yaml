# A real model rewriting real word problems, sized for two slow CPU cores. It shows the machinery, not a gain in accuracy.
model_name_or_path: HuggingFaceTB/SmolLM2-360M-Instruct
dataset_name: problems.jsonl  # beside this file
output_dir: runs/demo

# A model this small seldom writes an `Answer:` line, and in a rewrite it often loses a number or the question.
system_prompt: You solve word problems.
instruction: Answer in one short sentence with the calculation.
lenient_grading: true
rewrite_same_numbers: true
rewrite_keep_question: true

# 10 rollouts of 2 problems x 4 completions, one update each
max_steps: 10
num_generations: 4
generation_batch_size: 8
per_device_train_batch_size: 4
gradient_accumulation_steps: 2
max_completion_length: 40
rewrite_max_completion_length: 56
temperature: 0.8

bf16: true  # only where the hardware has it
optim: adafactor  # AdamW's state would take another 2.9 GB
learning_rate: 5.0e-6
lr_scheduler_type: constant
activation_checkpointing: false
save_strategy: "no"
logging_steps: 1
