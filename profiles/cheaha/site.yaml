format: 1
name: cheaha
description: Cheaha, University of Alabama at Birmingham (UAB)
source: >-
  github.com/uabrc/uabrc.github.io at ca3a564f (May 2026), docs/cheaha/hardware.md and
  docs/cheaha/slurm/gpu.md
date: 2026-12-27
evidence: {partitions: [amperenodes, amd-hdr100]}
confidence: The site's documents disagree on the size of an A100 node, and give no default time.
notes:
  - A GPU rule gets A100s if they fit. For the older P100s, set gpu_model="p100".
  - >-
    For several GPUs on a node, the site asks for a task for each GPU and for --ntasks-per-socket,
    or some GPUs may go unused. Give such a rule tasks, and that option in slurm_extra.
  - The site suggests two or more cores for each GPU, and copying an A100 job's input to $TMPDIR.
  - A CPU rule without a runtime goes to express, which allows 2 hours.

dialect:
  gpu_flag: gres              # without a GRES type: the partition selects the model

scratch: {path: /local/$USER/$SLURM_JOB_ID}

nodes:
  a100:                       # (unconfirmed): another table has 32 cores and 189 GB
    {count: 20, gpus: 2, gpu_mem: 80GB, cores: 128, ram: 512GB}
  p100: {count: 18, gpus: 4, gpu_mem: 16GB, cores: 28, ram: 252GB}  # one page says 9 are online

# The limits on GPUs, and on an A100 job's memory, are those on all of a user's running jobs.
routes:
  amperenodes: &ampere
    {partition: amperenodes, nodes: [a100], max_time: 12h,
     max_gpus: 4, max_cores: 64, max_ram: 384GB}
  amperenodes-medium: {<<: *ampere, partition: amperenodes-medium, max_time: 48h}
  pascalnodes: &pascal {partition: pascalnodes, nodes: [p100], max_time: 12h, max_gpus: 8}
  pascalnodes-medium: {<<: *pascal, partition: pascalnodes-medium, max_time: 48h}

# A user may run on 264 cores at once, or on 290 in largemem. That total is not checked.
cpu_routes:
  express: &intel {partition: express, max_time: 2h, max_cores: 48, max_ram: 754GB}
  short: {<<: *intel, partition: short, max_time: 12h, max_nodes: 44}
  medium: {<<: *intel, partition: medium, max_time: 50h, max_nodes: 44}
  long: {<<: *intel, partition: long, max_time: 150h, max_nodes: 5}
  amd-hdr100: {partition: amd-hdr100, max_time: 150h, max_nodes: 5, max_cores: 128, max_ram: 504GB}
  largemem: &largemem
    {partition: largemem, max_time: 50h, max_nodes: 10, max_cores: 24, max_ram: 755GB}
  largemem-long: {<<: *largemem, partition: largemem-long, max_time: 150h}
