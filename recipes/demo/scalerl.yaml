# The demo with ScaleRL's loss and its interruptions. The sizes and the optimizer stay the demo's.
extends: grpo.yaml
loss_type: cispo
epsilon_high: 5.0
beta: 0
scale_rewards: batch
average_by_prompt: true
filter_groups: true
interrupt_at: 28
output_dir: runs/demo-scalerl
