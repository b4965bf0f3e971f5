format: 1
name: oscar
description: Oscar, Center for Computation and Visualization, Brown University
source: >-
  github.com/brown-ccv/oscar-documentation at e95ab2e (March 2026), system-overview.md (March 2024),
  gpu-computing and submitting-jobs
date: 2026-12-27
cluster_names: [slurmctld]    # from users' notes
evidence: {partitions: [gpu-he, gpu-debug], features: [geforce3090, quadrortx]}
confidence: The site's documents give no time limits, and their hardware list is from 2024.
notes:
  - >-
    The limits are those of a free account, such as 2 GPUs and 12 cores. With a priority or condo
    account, extend this profile with the limits that myaccount shows.
  - >-
    The A40, A6000, V100, H100 and GH200 need a paid High End GPU Priority account. A rule gets them
    only if it names the model or the partition.
  - >-
    No documented feature selects the B200 or RTX Pro 6000. With slurm_partition="gpu-he" and no
    model, a rule may get them, and gets a MIG slice first unless it has constraint="nomig".
  - The GH200 nodes have ARM CPUs, so they need their own Python, and Oscar's modules do not run.

dialect:
  gpu_flag: gres              # without a GRES type: a constraint selects the model
  partition_lists: true

# Where the nodes of a model differ, a class has the sizes of the largest.
nodes:
  titanrtx: {count: 3, gpus: 5, cores: 32, ram: 382GB, features: [titanrtx, turing]}
  quadrortx:                  # the model is (inferred) from its 24 GB
    {model: rtx6000, count: 11, gpus: 10, cores: 48, ram: 382GB, features: [quadrortx, turing]}
  rtx3090: {count: 17, gpus: 8, cores: 64, ram: 1028GB, features: [geforce3090, ampere]}
  a5000: {count: 24, gpus: 8, cores: 128, ram: 1028GB, features: [a5000, ampere]}
  a5500: {count: 9, gpus: 8, cores: 128, ram: 1028GB, features: [a5500, ampere]}
  v100:
    {on_request: true, count: 5, gpus: 8, gpu_mem: 32GB, cores: 40, ram: 512GB,
     features: [v100, volta]}
  a40: {on_request: true, count: 3, gpus: 8, cores: 48, ram: 1028GB, features: [a40, ampere]}
  a6000: {on_request: true, count: 4, gpus: 8, cores: 64, ram: 1028GB, features: [a6000, ampere]}
  h100: {on_request: true, count: 2, gpus: 8, cores: 112, ram: 2TB, features: [h100]}
  gh200:                      # one of the two is split into MIG slices, with the feature mig
    {count: 2, gpus: 1, cpu_arch: aarch64, cores: 72, ram: 550GB}

# The limits are those on all of a user's running jobs. A job above them would wait for ever.
routes:
  gpu:
    partition: gpu
    nodes: [titanrtx, quadrortx, rtx3090, a5000, a5500]
    max_gpus: 2
    max_cores: 12
    max_ram: 192GB
    max_total_time: {core: 34560m}
    max_submit: 1200
  gpu-he: {partition: gpu-he, nodes: [v100, a40, a6000, h100]}
  gracehopper:                # its owners use the account gk-gh200-gcondo
    {partition: gracehopper, nodes: [gh200], account: ccv-gh200-gcondo}
  gpu-debug:
    {partition: gpu-debug, on_request: true, nodes: [rtx3090], max_nodes: 1,
     max_gpus: 4, max_cores: 8, max_ram: 96GB, max_submit: 1200}

cpu_routes:
  batch:
    {partition: batch, max_cores: 32, max_ram: 246GB, max_total_time: {core: 110000m},
     max_submit: 1000}
  bigmem: {partition: bigmem, max_nodes: 2, max_cores: 32, max_ram: 770100MB, max_submit: 1200}
  debug: {partition: debug, on_request: true, max_cores: 48, max_ram: 382GB, max_submit: 1200}
