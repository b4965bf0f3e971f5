#!/bin/bash
# Submitted with: --partition=cpu --nodes=1 --ntasks=1 --cpus-per-task=1 --requeue --export=ALL
# The runner does what N.json beside this script says.
set -e
cd /data/run
exec /opt/venv/bin/python -m snakemake_executor_plugin_gpuhpc.runner /data/run/.snakemake/gpuhpc/jobs/gh18a2f957852d "${SLURM_ARRAY_TASK_ID:-0}" "$SECONDS"
# Digests of each task's jobs and outputs, for when this folder's state is deleted.
# Task 0: 4076164106b257c9 774483f1554b1c8d 72f1e703251fa57f bd35bffa0b662a50
