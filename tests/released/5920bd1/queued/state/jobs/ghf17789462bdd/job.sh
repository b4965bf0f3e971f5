#!/bin/bash
# Submitted with: --partition=safe --gres=gpu:1 --nodes=1 --ntasks=1 --cpus-per-task=1 --requeue --export=ALL
# The runner does what N.json beside this script says.
set -e
cd /data/run
exec /opt/venv/bin/python -m snakemake_executor_plugin_gpuhpc.runner /data/run/.snakemake/gpuhpc/jobs/ghf17789462bdd "${SLURM_ARRAY_TASK_ID:-0}" "$SECONDS"
# Digests of each task's jobs and outputs, for when this folder's state is deleted.
# Task 0: 53bf97551a897c95 a2b22ff69b62cdf9
# Task 1: 702ae5923610c113 86f9b38d8c0a0da9
