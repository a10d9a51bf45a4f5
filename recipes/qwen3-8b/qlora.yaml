# LoRA on a base in 4 bits, on one GPU of 24 GB. Neither the real weights nor such a card have been tried.
#   clpo train --config qwen3-8b/qlora    # needs bitsandbytes
# clpo eval puts the adapter on the base in 16 bits, whose weights take 15 GB.
extends: lora.yaml
load_in_4bit: true
use_vllm: false  # it would hold a second copy of the weights, in 16 bits
chat_template_kwargs:
  enable_thinking: false  # or most completions would be cut off
max_prompt_length: 384
max_completion_length: 1536
rewrite_max_completion_length: 384

# 64 rollouts of 8 problems, one update each. The cache of these 32 rows takes as much memory as the weights.
generation_batch_size: 32
max_steps: 64
warmup_steps: 4
save_steps: 16
logging_steps: 1
validation_size: 64
per_device_eval_batch_size: 32
push_to_hub: false
output_dir: runs/Qwen3-8B-CLPO-QLoRA
