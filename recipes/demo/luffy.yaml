# LUFFY: one place in each group goes to the problem's `trace`.
extends: grpo.yaml
method: luffy
beta: 0
scale_rewards: none
loss_type: dr_grpo
entropy_coef: 0.001
output_dir: runs/demo-luffy
