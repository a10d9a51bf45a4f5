#!/usr/bin/env bash
#SBATCH --job-name=clpo
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --signal=USR1@1800
#SBATCH --output=%x-%j.log
#SBATCH --open-mode=append
#
# sbatch [--nodes=1|2|4] recipes/train.slurm [RECIPE] [--any_option VALUE ...]
# Submit it with `clpo` on the PATH. output_dir must be on a file system that all nodes share.
# Half an hour before its time limit the job saves a checkpoint and requeues itself. That must cover a rollout, a
# validation and a save, which for the paper's recipe we put at 20 minutes. Then it resumes, as it does if submitted again.
set -euo pipefail

recipe=qwen3-8b/clpo
if [[ $# -gt 0 && $1 != -* ]]; then
  recipe=$1
  shift
fi
if ((${SLURM_RESTART_COUNT:-0} > 0)); then  # only the first start may delete checkpoints, or go back to an earlier one
  [[ $* != *--resume_from_checkpoint* ]] || set -- "$@" --resume_from_checkpoint true
  set -- "$@" --overwrite_output_dir false
fi
processes=$((SLURM_NNODES * 8))
# Unless told otherwise, keep a rollout at 8 updates: 256 completions = 8 x processes x accumulation.
accumulation=${ACCUMULATION:-$((32 / processes))}
main_host=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# The single quotes leave SLURM_NODEID for each node to expand.
status=0
srun --kill-on-bad-exit=1 bash -c 'exec clpo train --machine_rank "$SLURM_NODEID" "$@"' launch \
  --accelerate_config "${ACCELERATE:-fsdp2}" \
  --num_machines "$SLURM_NNODES" --num_processes "$processes" \
  --main_process_ip "$main_host" --main_process_port "${PORT:-29500}" \
  --config "$recipe" --gradient_accumulation_steps "$accumulation" "$@" || status=$?

# A run that was asked to stop exits with 128 plus the signal. scancel ends this script too, so it requeues nothing.
if ((status == 128 + $(kill -l USR1) || status == 128 + $(kill -l TERM))); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
