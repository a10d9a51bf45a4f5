# The paper's run with four engines of two GPUs each. A decoding step reads half as many bytes on each GPU, and the
# halved weights leave more room for the cache. It has run on CPUs only, so the gain is not measured.
#   make train RECIPE=qwen3-8b/tp2
extends: clpo.yaml
vllm_tensor_parallel_size: 2
output_dir: runs/Qwen3-8B-CLPO-tp2
