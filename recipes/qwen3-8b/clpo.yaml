# The paper's run, for 8 GPUs of 80 GB or more:
#   clpo train --config qwen3-8b/clpo --num_processes 8 --accelerate_config fsdp2
model_name_or_path: Qwen/Qwen3-8B
dtype: float32  # master weights: in bf16, most updates at 1e-6 are rounded away
bf16: true
chat_template_kwargs:
  enable_thinking: true  # for solving; the rewrite round turns it off

dataset_name: BytedTsinghua-SIA/DAPO-Math-17k
dataset_as_is: false  # with any reward, since the file holds each problem 100 times
max_prompt_length: 2048

# The method
restructure: both
filter_groups: true
hard_threshold: 0.3
medium_threshold: 0.7
beta: 0.001
hard_kl_scale: 0.3
non_hard_kl_scale: 1.0
use_bias_correction_kl: false
loss_type: dapo
epsilon: 0.2

# A rollout is 64 problems x 4 completions, trained in 256 / (8 GPUs x 1 x 4) = 8 updates. Steps count updates.
# On another number of GPUs, keep GPUs x gradient_accumulation_steps = 32.
written_for: 8  # GPUs
num_generations: 4
generation_batch_size: 256
per_device_train_batch_size: 1
gradient_accumulation_steps: 4
max_steps: 1600  # 200 rollouts
warmup_steps: 80  # 10 rollouts

max_completion_length: 8192
temperature: 1.0
top_p: 1.0
rewrite_max_completion_length: 512
rewrite_temperature: 0.7
rewrite_show_answer: true  # as in the paper

learning_rate: 1.0e-6
lr_scheduler_type: constant_with_warmup
weight_decay: 0.01
max_grad_norm: 1.0
activation_checkpointing: true

use_vllm: true
vllm_mode: colocate
vllm_gpu_memory_utilization: 0.6  # the most that clpo check finds safe on 8 GPUs. On 4, set 0.5.
vllm_tensor_parallel_size: 1
vllm_enable_sleep_mode: true
vllm_importance_sampling_mode: token_truncate  # TRL's sequence_mask would mute long completions
ddp_timeout: 7200  # ranks wait for the slowest one's generation

# Validates before the first rollout and at each checkpoint, and ends on the checkpoint with the best pass@1.
validation_size: 0.015  # about 250 of the training problems
per_device_eval_batch_size: 32
save_steps: 80  # 10 rollouts
save_total_limit: 2  # the best and the last
logging_steps: 8

output_dir: runs/Qwen3-8B-CLPO
save_dtype: bfloat16  # of the final model; checkpoints keep fp32
push_to_hub: true
hub_private_repo: true
hub_strategy: end
