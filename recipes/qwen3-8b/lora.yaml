# LoRA on one GPU of 80 GB. These settings are ours, not the paper's.
#   clpo train --config qwen3-8b/lora
extends: clpo.yaml
dtype: bfloat16  # the frozen base; PEFT keeps the adapter in fp32, and vLLM gets it unmerged
use_peft: true
lora_r: 32
lora_alpha: 32
lora_dropout: 0.0  # with dropout, the ratio to the sampling policy would not start at 1
lora_target_modules: all-linear
learning_rate: 1.0e-5

# 16 problems a rollout, in 2 updates
generation_batch_size: 64
gradient_accumulation_steps: 32
max_steps: 400  # 200 rollouts
warmup_steps: 20
save_steps: 40
logging_steps: 2
per_device_eval_batch_size: 64
vllm_gpu_memory_utilization: 0.6
output_dir: runs/Qwen3-8B-CLPO-LoRA
