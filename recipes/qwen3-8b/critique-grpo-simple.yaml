# Critique-GRPO: an unsolved problem is tried again after a set sentence that the attempt is wrong, with the gold.
# A refinement whose thinking speaks of the critique is dropped, which may be most of them. The run warns if so.
extends: grpo.yaml
method: critique_grpo
critic: fixed
beta: 0
scale_rewards: none
loss_type: dr_grpo
entropy_coef: 0.001
output_dir: runs/Qwen3-8B-Critique-GRPO-Simple
