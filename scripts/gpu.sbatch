#!/usr/bin/env bash
# Run a study on the GPUs of one node, from the environment that is active when you submit it:
#   sbatch scripts/gpu.sbatch study.toml results
# Options of sbatch, such as --partition=gpu or --gres=gpu:4, go before the script's name and replace those below.
#SBATCH --job-name=priorscope
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append
set -euo pipefail
usage="Usage: sbatch gpu.sbatch STUDY FOLDER [options of priorscope run]"
study=${1:?$usage} out=${2:?$usage}

# Without a working GPU, fail at once instead of holding one while the CPU does the work.
export JAX_PLATFORMS=${JAX_PLATFORMS:-cuda}

# Shortly before the time limit, go back into the queue. Finished fits are stored, so the run goes on from them.
# One that needs more than ten turns is probably storing none.
trap '(( ${SLURM_RESTART_COUNT:-0} < 10 )) && scontrol requeue "$SLURM_JOB_ID"' USR1
priorscope run "$study" --out "$out" "${@:3}" &
wait $!
