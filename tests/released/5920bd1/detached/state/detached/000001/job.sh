#!/bin/bash
set -e
cd /data/run
exec /opt/venv/bin/python3 -P -m snakemake_executor_plugin_gpuhpc.detach /data/run/.snakemake/gpuhpc/detached/000001 "$@"
