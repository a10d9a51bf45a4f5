# Ours: a problem is solved as it is or as its rewrite, whichever has been giving more right completions for its
# tokens. Those are trained on by cross-entropy, and earlier ones fill the rest of each update.
# docs/benchmarks.md says what it has been measured on.
extends: clpo.yaml
method: rewrite_first
replay: true
output_dir: runs/Qwen3-8B-recommended
