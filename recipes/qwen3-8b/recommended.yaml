# What learnt most for its tokens in our benchmarks (docs/benchmarks.md). It has not been tried on a model of this size.
# Cross-entropy on right completions. An unsolved problem is rewritten or sampled again, whichever has worked better.
extends: carry-back.yaml
right_only: true
rescue: adaptive
output_dir: runs/Qwen3-8B-recommended
