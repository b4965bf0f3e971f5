# The model examples (--constraint=h200 and h200|l40s) use srun, and the --comment fragments ask for no GPU.
- page: docs/hpc/05_submitting_jobs/01_slurm_submitting_jobs.md, the script with one GPU (it really asks for 1M of memory)
  sbatch: --gres=gpu:1 --nodes=1 --ntasks=1 --cpus-per-task=1 --mem=1M --time=00:10:00 --account=torch_pr_123_general
  rule: {gpu: 1, threads: 1, mem: 1MB, runtime: 10m, slurm_account: torch_pr_123_general}
  also_sent: --constraint=l40s|h200
