# CLPO on one GPU of 16 GB with no bf16, such as a T4. Neither these weights nor that card have been tried.
#   clpo train --config qwen3-0.6b/clpo
model_name_or_path: Qwen/Qwen3-0.6B
dtype: float16  # the frozen base; the adapter is in fp32
fp16: true
chat_template_kwargs:
  enable_thinking: false  # or most completions would be cut off

# All the weights, with AdamW and a reference, would take 13 GB before sampling.
use_peft: true
lora_r: 32
lora_alpha: 32
lora_dropout: 0.0
lora_target_modules: all-linear

# Word problems, which a model of this size often solves and often fails
dataset_name: openai/gsm8k
dataset_config: main  # for another Hub data set or a folder, pass its own, or --dataset_config ""
max_prompt_length: 320
benchmarks: [gsm8k]

# A model this small often loses a number or the question when it rewrites, so a judge of 0.9 GB reads each rewrite.
rewrite_same_numbers: true
rewrite_keep_question: true
rewrite_judge: entailment
entailment_model: MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli
entailment_threshold: 0.95

# 100 rollouts of 16 problems x 4 completions, in 2 updates each. Transformers samples, so vLLM is not needed.
num_generations: 4
generation_batch_size: 64
per_device_train_batch_size: 4
gradient_accumulation_steps: 8
max_steps: 200
warmup_steps: 10
max_completion_length: 512
rewrite_max_completion_length: 256

learning_rate: 1.0e-5
lr_scheduler_type: constant_with_warmup
activation_checkpointing: true

validation_size: 128
per_device_eval_batch_size: 64
save_steps: 40  # 20 rollouts
save_total_limit: 2  # the best and the last
logging_steps: 2
output_dir: runs/Qwen3-0.6B-CLPO
