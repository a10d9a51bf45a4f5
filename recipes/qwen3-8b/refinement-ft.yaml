# Refinement FT: cross-entropy on the right solutions that the policy writes after its own critique of a wrong one.
# A refinement whose thinking speaks of the critique is dropped, which may be most of them. The run warns if so.
extends: grpo.yaml
method: refinement_ft
critic: policy
beta: 0
output_dir: runs/Qwen3-8B-Refinement-FT
