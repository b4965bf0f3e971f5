executor: gpuhpc
gpuhpc-site: site.yaml
# gpuhpc-account: my_account
# gpuhpc-gpu-account: my_gpu_account

jobs: 1000
rerun-incomplete: true        # lets a restarted run re-attach to its jobs
latency-wait: 60              # outputs can take this long to show over NFS
scheduler: greedy             # Slurm does the scheduling; no solver needed
max-jobs-per-timespan: 10000/1s  # gpuhpc paces sbatch itself, and sends like jobs as one array
