# Critique-GRPO: an unsolved problem is tried again after a set sentence that the attempt is wrong, with the gold.
extends: grpo.yaml
method: critique_grpo
critic: fixed
beta: 0
scale_rewards: none
loss_type: dr_grpo
entropy_coef: 0.001
critique_max_completion_length: 64
output_dir: runs/demo-critique-grpo-simple
