# The paper's run with generation on a vLLM server, which needs GPUs of its own. docs/gpus.md has its command.
# With LoRA, also give the server VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 and --enable-lora --max-lora-rank N.
extends: clpo.yaml
vllm_mode: server
vllm_server_host: 127.0.0.1
vllm_server_port: 8000
vllm_server_timeout: 1200
vllm_enable_sleep_mode: false
output_dir: runs/Qwen3-8B-CLPO-server
