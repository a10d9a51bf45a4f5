# Refinement FT: cross-entropy on the right solutions that the policy writes after its own critique of a wrong one.
extends: grpo.yaml
method: refinement_ft
critic: policy
beta: 0
critique_max_completion_length: 64
output_dir: runs/demo-refinement-ft
