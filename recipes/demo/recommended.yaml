# Cross-entropy on right completions. An unsolved problem is rewritten or sampled again, whichever has worked better.
extends: carry-back.yaml
right_only: true
rescue: adaptive
output_dir: runs/demo-recommended
