# Not the paper's: an unsolved problem is also trained on a right solution of its rewrite.
extends: clpo.yaml
carry_back: true
restructure: hard
hard_threshold: 0  # so that only unsolved problems are rewritten
output_dir: runs/Qwen3-8B-CLPO-carry-back
