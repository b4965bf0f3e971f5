#!/bin/bash
# Submitted with: --partition=requeue --gres=gpu:4 --nodes=1 --ntasks=4 --cpus-per-task=1 --requeue --export=ALL
# The runner does what N.json beside this script says.
set -e
cd /data/run
exec /opt/venv/bin/python -m snakemake_executor_plugin_gpuhpc.runner /data/run/.snakemake/gpuhpc/jobs/gh22aafb7cfe13 "${SLURM_ARRAY_TASK_ID:-0}" "$SECONDS"
# Digests of each task's jobs and outputs, for when this folder's state is deleted.
# Task 0: 65c45682741faf73 2c3e01bebcdb691f
# Task 0: 8e9f6a8a4c5f7105 518cc428f7f969da
