format: 1
name: yale-bouchet
description: Bouchet, Yale University (Yale Center for Research Computing)
source: >-
  github.com/ycrc/ycrc.github.io at ad914e486 (August 2026), bouchet_partitions and the pages
  resource-requests, scavenge, priority-tier and common-job-failures
date: 2026-12-27
cluster_names: [bouchet]      # (inferred)
evidence: {partitions: [day, week, scavenge_gpu, gpu_devel]}
confidence: >-
  The site's tables give the nodes and limits. Its pages on job options are shared with Yale's
  other clusters.
notes:
  - A rule with no runtime gets 1 hour.
  - The site accepts 200 submissions an hour. When it refuses more, gpuhpc tries again later.
  - >-
    The paid partition priority_gpu is used only if a rule names it, and needs an account that
    starts with prio_. An SU costs $0.0049.
  - Jobs in scavenge and scavenge_gpu can be preempted without a warning.

dialect:
  gpu_flag: gpus              # --gpus=TYPE:N, or without TYPE for any GPU
  untyped_allowed: true
  memory_flag: mem            # the site says that --mem-per-gpu does not work properly

sbatch_errors: {Reached jobs per hour limit: later}

# Only priority_gpu is paid for, at the rates of FY27. That only its GPUs count is (inferred).
charges: {unit: SU}

# Counts are those of each class's own partition.
nodes:
  rtx5000ada:
    {partition: gpu, gres_type: rtx_5000_ada, features: ["gpu:rtx_5000_ada"],
     count: 9, gpus: 4, cores: 48, ram: 479GB, cpu_arch: emeraldrapids, charges: {gpu: 35}}
  a40:
    {partition: gpu, gres_type: a40, features: ["gpu:a40"],
     count: 10, gpus: 4, cores: 48, ram: 976GB, cpu_arch: sapphirerapids, charges: {gpu: 35}}
  l40s:                       # scavenge_gpu also has smaller ones, with another CPU
    {partition: gpu, gres_type: l40s, features: ["gpu:l40s"],
     count: 10, gpus: 4, cores: 48, ram: 976GB, charges: {gpu: 40}}
  h100:
    {partition: gpu_h100, gres_type: h100, features: ["gpu:h100"],
     count: 15, gpus: 4, cores: 48, ram: 976GB, cpu_arch: sapphirerapids, charges: {gpu: 150}}
  pro6000:
    {partition: gpu_rtx6000, gres_type: rtx_pro_6000_blackwell,
     features: ["gpu:rtx_pro_6000_blackwell"],
     count: 7, gpus: 8, cores: 128, ram: 2251GB, cpu_arch: turin, charges: {gpu: 65}}
  h200:
    {partition: gpu_h200, gres_type: h200, features: ["gpu:h200"],
     count: 9, gpus: 8, cores: 48, ram: 1995GB, cpu_arch: emeraldrapids, charges: {gpu: 240}}
  b200:
    {partition: gpu_b200, gres_type: b200, features: ["gpu:b200"],
     count: 7, gpus: 8, cores: 128, ram: 2251GB, cpu_arch: turin, charges: {gpu: 300}}

# The limits on GPUs, and those on cores and RAM in week and the devel partitions, are per user.
routes:
  standard: {max_time: 2d, max_gpus: 16, charges: &free {factor: 0}}
  scavenge_gpu: {partition: scavenge_gpu, preemptible: true, max_time: 1d, charges: *free}
  gpu_devel:
    partition: gpu_devel
    nodes: [rtx5000ada, pro6000, h200, b200]
    on_request: true
    max_time: 6h
    max_gpus: 2
    max_cores: 12
    max_ram: 256GB
    max_submit: 1
    charges: *free
  priority_gpu:
    partition: priority_gpu
    on_request: true
    max_time: 7d
    account_rule: {pattern: "prio_*", example: prio_smith}

cpu_routes:
  day: {partition: day, max_time: 1d, max_cores: 192, max_ram: 2251GB, charges: *free}
  week: {partition: week, max_time: 7d, max_cores: 96, max_ram: 1536GB, charges: *free}
  bigmem: {partition: bigmem, max_time: 1d, max_cores: 64, max_ram: 4014GB, charges: *free}
  scavenge: {partition: scavenge, preemptible: true, max_time: 1d, charges: *free}
  mpi:
    {partition: mpi, on_request: true, whole_nodes: true, max_time: 2d, max_nodes: 48,
     max_cores: 64, max_ram: 487GB, charges: *free}
  devel:
    {partition: devel, on_request: true, max_time: 6h, max_cores: 4, max_ram: 60GB, max_submit: 2,
     charges: *free}
