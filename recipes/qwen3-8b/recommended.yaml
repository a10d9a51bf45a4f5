# GRPO, which nothing has clearly beaten on a real model, with a saving that changes no update. See docs/methods.md.
extends: grpo.yaml
vllm_tensor_parallel_size: 2  # a decoding step reads half as many bytes on each GPU
output_dir: runs/Qwen3-8B-recommended
