#!/usr/bin/env bash
# Train on two nodes of four cards. Submit it with `sbatch slurm.sh`, and again to go on after the time limit.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
set -euo pipefail

# On a file system that both nodes share, with a data set prepared in it.
export DCO_WORKDIR=$PWD/dco-work
leader=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
resume=$([ -d "$DCO_WORKDIR/runs/.large.partial" ] && echo --resume || true)

srun torchrun --nnodes "$SLURM_NNODES" --nproc-per-node 4 \
  --rdzv-backend c10d --rdzv-endpoint "$leader:29500" --rdzv-id "$SLURM_JOB_ID" \
  -m dco_cli train --name large --lead 6h,12h --minutes 600 $resume
