format: 1
name: midway3
description: Midway3, University of Chicago Research Computing Center
source: >-
  github.com/rcc-uchicago/user-guide at def4294 (February 2026),
  docs/partitions.md, docs/clusters.md and docs/slurm/sbatch.md
date: 2026-12-27
evidence: {partitions: [caslake, amd-hm]}
confidence: >-
  The facts are from the site's documents. They give neither GPU memory nor usable RAM, nor say
  whether the job limits count queued jobs.
notes:
  - GPU memory is not published, so this profile assumes 16 GB for a V100 and 40 GB for an A100.
  - The gpu partition allows a user 12 jobs, so gpuhpc submits no more than that at a time.
  - For beagle3 or your group's own partition, give the rule a slurm_partition.
  - Compute nodes cannot reach the internet.

dialect:
  gpu_flag: gres              # without a GRES type: a constraint selects the model
  task_flag: ntasks-per-node

account: {example: pi-drpepper}  # usually pi- and the PI's CNetID
scratch: {path: /tmp/jobs/$SLURM_JOB_ID, max_size: 960GB}

# RAM is as installed, so jobs can have a little less.
nodes:
  v100: {features: [v100], count: 5, gpus: 4, cores: 48, ram: 192GB}
  rtx6000: {features: [rtx6000], count: 5, gpus: 4, cores: 48, ram: 192GB}
  a100: {features: [a100], count: 1, gpus: 4, cores: 48, ram: 384GB}

# Each max_submit takes the site's limit on a user's jobs to count queued ones too (inferred).
routes:
  gpu: {partition: gpu, max_time: 36h, max_submit: 12}

cpu_routes:
  caslake:                    # 180 of the 192 GB are usable (unconfirmed)
    {partition: caslake, max_nodes: 100, max_cores: 48, max_ram: 180GB, max_time: 36h,
     max_submit: 1000}
  amd: {partition: amd, max_cores: 128, max_ram: 256GB, max_time: 36h, max_submit: 200}
  bigmem:
    {partition: bigmem, max_nodes: 2, max_cores: 48, max_ram: 1536GB, max_time: 36h, max_submit: 10}
  amd-hm: {partition: amd-hm, max_nodes: 1, max_cores: 128, max_ram: 2TB, on_request: true}
