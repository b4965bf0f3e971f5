format: 1
name: tacc-vista
description: Vista, Texas Advanced Computing Center (TACC)
source: >-
  github.com/TACC/TACC-Docs at 1d94ecf (August 2026; the guide is of June 2026),
  docs/hpc/vista/running.md and system.md, and docs/include/vista-jobaccounting.md
date: 2026-12-27
cluster_names: [vista]        # (inferred)
evidence: {partitions: [gg, gh, gh-dev]}
confidence: >-
  The facts are from the site's documents, which have only one example of a GPU job.
notes:
  - All nodes have ARM CPUs, the login nodes too, so install your software for aarch64.
  - A node has one GPU, so a rule with several GPUs needs as many nodes.
  - A time is required, so a rule without a runtime gets 2 hours.

login_arch: aarch64

# The partition alone chooses the GPU.
dialect:
  gpu_flag: none              # --gres is refused
  memory_flag: none           # --mem is refused
  cpu_flag: none
  nodes_required: true
  export: omit                # the site says to avoid it; jobs inherit the environment

account: {required: false, example: ABC24001}  # needed only if you have several
sbatch_from_compute_nodes: false
min_poll_interval: 120s       # this profile's reading of "every few minutes"
scratch: {path: /tmp, max_size: 286GB}
charges: {unit: SU, node: 1, min_time: 15m}

nodes:
  gh200: {count: 600, gpus: 1, gpu_mem: 96GB, cores: 72, ram: 116GB}

# This profile chose default_time. qlimits shows today's limits.
routes:
  gh:
    {partition: gh, whole_nodes: true, max_nodes: 64, max_time: 48h, default_time: 2h,
     max_submit: 40}
  gh-dev:
    {partition: gh-dev, on_request: true, whole_nodes: true, max_nodes: 8, max_time: 2h,
     default_time: 2h, max_submit: 3}

cpu_routes:
  gg:
    {partition: gg, whole_nodes: true, max_nodes: 32, max_cores: 144, max_ram: 237GB, max_time: 48h,
     default_time: 2h, max_submit: 40, charges: {factor: 0.33}}
