# RAFT: cross-entropy on the policy's right samples.
extends: grpo.yaml
method: raft
beta: 0
output_dir: runs/demo-raft
