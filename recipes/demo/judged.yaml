# What `make demo` runs, and our advice for rewriting word problems with a small model. It downloads a judge of 0.9 GB.
extends: clpo.yaml
rewrite_judge: entailment
entailment_model: MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli  # stricter than the default
entailment_threshold: 0.95
rewrite_attempts: 2  # this model often just copies the problem
max_steps: 8  # to make up for the time that those two take
output_dir: runs/demo-judged
