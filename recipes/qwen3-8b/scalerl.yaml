# The modern baseline, ScaleRL (arXiv 2510.13786). docs/methods.md says where this departs from its paper.
# It samples three times as many completions as grpo. To compare at equal cost, set max_generated_tokens on both.
# Without vLLM, also pass --old_log_probs trainer --vllm_engine_kwargs "{}".
extends: grpo.yaml
loss_type: cispo
epsilon_high: 5.0
old_log_probs: sampler
beta: 0
scale_rewards: batch
average_by_prompt: true
filter_groups: true
interrupt_at: 7168

cast_lm_head_to_fp32: true
vllm_engine_kwargs:
  hf_overrides: {head_dtype: float32}

# A rollout is one update, of 48 problems x 16 completions. Keep GPUs x gradient_accumulation_steps = 768.
num_generations: 16
num_generations_eval: 4
generation_batch_size: 768
gradient_accumulation_steps: 96
max_steps: 200
warmup_steps: 10
save_steps: 10
logging_steps: 1
learning_rate: 5.0e-7
adam_epsilon: 1.0e-15
output_dir: runs/Qwen3-8B-ScaleRL
