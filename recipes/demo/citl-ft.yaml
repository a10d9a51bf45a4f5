# CITL-FT: cross-entropy on both the right samples and the right refinements.
extends: refinement-ft.yaml
method: citl_ft
output_dir: runs/demo-citl-ft
