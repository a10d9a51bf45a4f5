# A problem is solved as it is or as its rewrite, whichever has been giving more right completions for its
# tokens. Those are trained on by cross-entropy, and earlier ones fill the rest of each update.
# It beats GRPO on a toy task and loses to it on a small real model (docs/benchmarks.md), so run grpo beside it.
extends: clpo.yaml
method: rewrite_first
replay: true
output_dir: runs/demo-rewrite-first
