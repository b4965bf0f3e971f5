#!/bin/bash
# Submitted with: --partition=cancel --gres=gpu:1 --nodes=1 --ntasks=1 --cpus-per-task=1 --requeue --export=ALL
# The runner does what N.json beside this script says.
set -e
cd /data/run
exec /opt/venv/bin/python -m snakemake_executor_plugin_gpuhpc.runner /data/run/.snakemake/gpuhpc/jobs/gh042bad5920c7 "${SLURM_ARRAY_TASK_ID:-0}" "$SECONDS"
# Digests of each task's jobs and outputs, for when this folder's state is deleted.
# Task 0: 64fc60c374b81ae4 a4226181b332f1e7
