# Not the paper's: an unsolved problem is also trained on a right solution of its rewrite.
# It led on our testbed's hard problems (docs/benchmarks.md), and has not been tried on a model of this size.
extends: clpo.yaml
carry_back: true
restructure: hard
hard_threshold: 0  # so that only unsolved problems are rewritten
output_dir: runs/Qwen3-8B-CLPO-carry-back
