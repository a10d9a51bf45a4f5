# CLPO on one GPU of 24 GB, with LoRA and vLLM. Neither these weights nor such a card have been tried.
#   clpo train --config qwen3-1.7b/clpo
extends: ../qwen3-8b/lora.yaml
model_name_or_path: Qwen/Qwen3-1.7B
chat_template_kwargs:
  enable_thinking: false  # or most completions would be cut off
max_prompt_length: 1024
max_completion_length: 3072
rewrite_show_answer: false  # a small model copies it into the rewrite
vllm_gpu_memory_utilization: 0.55
push_to_hub: false
output_dir: runs/Qwen3-1.7B-CLPO
