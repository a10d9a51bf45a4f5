# The paper's method in about half of its GPU-hours, by our model of 8 H100s. See docs/gpus.md.
# Without vLLM, also pass --old_log_probs trainer --vllm_engine_kwargs "{}".
# None of these settings has met a GPU. `make test-gpu` tries each.
extends: clpo.yaml
defer_rewrites: true  # one long round in place of two
vllm_tensor_parallel_size: 2
vllm_engine_kwargs:
  kv_cache_dtype: fp8  # reading the cache is most of a decoding step
old_log_probs: sampler  # saves a pass, and its ratio corrects each token for the 8-bit cache
max_sampler_gap: 0.1
output_dir: runs/Qwen3-8B-CLPO-fast
