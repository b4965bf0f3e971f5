format: 1
name: nyu-torch
description: Torch, New York University (NYU)
source: >-
  github.com/NYU-RTS/rts-docs, the pages slurm_submitting_jobs at 005d9450, slurm_main_commands at
  2f44cc30 and spec_sheet at 00d8aed1 under docs/hpc (undated; the last is after June 2025)
date: 2026-12-27
cluster_names: [torch]        # (inferred)
evidence:                     # the partitions are from users' scripts
  {hosts: ["*.hpc.nyu.edu"], partitions: [l40s_public, h200_public]}
confidence: >-
  The site's pages are undated, and give no time limits or GPU memory. The features a100 and h100
  are unconfirmed.
notes:
  - The site cancels jobs that keep their GPUs less than 50% busy, or 60% on some nodes.
  - >-
    Every job needs an account such as torch_pr_123_general. The command my_slurm_accounts lists
    yours.
  - >-
    The A100s and H100s belong to stakeholders, so gpuhpc sends jobs for them as preemptible. If
    your group owns some, extend this profile and add them to the route public.
  - >-
    Preemption is asked for in --comment. If a preemptible rule has its own --comment, that must
    include preemption=yes;requeue=true.

dialect:
  gpu_flag: gres              # without a GRES type: a constraint selects the model

account: {pattern: "torch_pr_*", example: torch_pr_123_general}
scratch: {path: $SLURM_TMPDIR}

# RAM is nominal, and GPU memory is (inferred) from the model. The two RTX Pro 6000 nodes are left
# out, because their feature is not documented.
nodes:
  l40s: {features: [l40s], count: 68, gpus: 4, cores: 128, ram: 512GB}
  h200: {features: [h200], count: 29, gpus: 8, cores: 128, ram: 2TB}
  h100: {features: [h100], count: 15, gpus: 4, cores: 96, ram: 1536GB}  # feature (unconfirmed)
  a100:                       # feature (unconfirmed); counted as 40 GB; nine nodes are smaller
    {features: [a100], count: 43, gpus: 4, cores: 80, ram: 1TB}

# No partition is sent: the site routes jobs itself.
routes:
  public: {nodes: [l40s, h200], max_gpus: 24}  # each user's quota for jobs under 48 hours
  preemption:                 # the normal partitions, and also the stakeholders' idle GPUs
    preemptible: true
    dialect: {options: ["--comment=preemption=yes;requeue=true"]}

cpu_routes:
  default: {max_cores: 128, max_ram: 3TB}
