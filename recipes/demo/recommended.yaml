# Ours: a problem is solved as it is or as its rewrite, whichever has been giving more right completions for its
# tokens, and is trained on those by cross-entropy. docs/benchmarks.md says what it has been measured on.
extends: clpo.yaml
method: rewrite_first
output_dir: runs/demo-recommended
