format: 1
name: triton
description: Triton, Aalto University, Finland
source: >-
  github.com/AaltoSciComp/scicomp-docs at eae514ff (August 2026), triton: ref/gpu.rst,
  ref/hardware.rst, tut/gpu.rst, usage/gracehopper.rst and usage/localstorage.rst
date: 2026-12-27
evidence: {partitions: [gpu-amd, gpu-grace-h200-141g]}
confidence: >-
  The facts are from the site's guide. It gives no current limits for most partitions, and RAM is
  the installed amount.
notes:
  - Triton picks the partition from a job's time, memory and GPUs, so most jobs name none.
  - A rule can ask for a compute capability of at least 8.0 with gres="min-cuda-cc:80".
  - For a test of up to 30 minutes, give the rule slurm_partition="gpu-debug".
  - >-
    The Grace Hopper nodes are for tests and development; a rule gets them with cpu_arch="aarch64",
    and they need a Python that was installed for ARM.

login_arch: x86_64

dialect:
  gpu_flag: gpus
  untyped_allowed: true
  gpu_mem_gres: min-vram

scratch: {option: "--tmp={gb}G", path: /tmp}  # selects a node with such a disk, but reserves none

nodes:
  v100-16g:
    {model: v100, gres_type: v100, gpu_mem: 16GB, count: 22, gpus: 8, cores: 40, ram: 512GB,
     features: [volta, bdw], hosts: "dgx[1-2,8-27]"}
  v100-32g-dgx:
    {model: v100, gres_type: v100, gpu_mem: 32GB, count: 4, gpus: 8, cores: 40, ram: 512GB,
     features: [volta, bdw], hosts: "dgx[3,5-7]"}
  v100-32g:
    {model: v100, gres_type: v100, gpu_mem: 32GB, count: 20, gpus: 4, cores: 16, ram: 384GB,
     features: [volta, skl, avx512], hosts: "gpu[1-10,28-37]"}
  a100:
    {gres_type: a100, gpu_mem: 80GB, count: 14, gpus: 4, cores: 48, ram: 503GB,
     features: [a100, ampere, milan]}
  h100:
    {gres_type: h100, count: 4, gpus: 4, cores: 96, ram: 1024GB, features: [h100, hopper, saphr]}
  h200:
    {gres_type: h200, count: 14, gpus: 8, cores: 64, ram: 2048GB, features: [h200, hopper, emerald]}
  b300:
    {gres_type: b300, gpu_mem: 288GB, count: 2, gpus: 8, cores: 128, ram: 3072GB,
     features: [b300, blackwell, granite]}
  h200_3g.71gb:               # another page has slices of 35 GB (unconfirmed)
    {gres_type: h200_3g.71gb, count: 1, gpus: 12, cores: 64, ram: 2048GB}
  grace-h200:
    {model: h200, gres_type: h200, cpu_arch: aarch64, count: 2, gpus: 2, cores: 144, ram: 1318GB}
  # One node has both AMD models. The guide seems to swap their memory sizes (inferred).
  mi210: {gres_type: mi210, count: 1, gpus: 2, cores: 16, ram: 250GB}
  mi100: {gres_type: mi100, count: 1, gpus: 1, cores: 16, ram: 250GB}

routes:
  gpu: {nodes: [v100-16g, v100-32g-dgx, v100-32g, a100, h100, h200, b300], max_time: 5d}
  amd: {partition: gpu-amd, nodes: [mi210, mi100], max_time: 5d}
  grace: {partition: gpu-grace-h200-141g, nodes: [grace-h200], max_total_time: {gpu: 12h}}
  slices:                     # meant for interactive work (inferred)
    {partition: gpu-h200-71g-ia, nodes: [h200_3g.71gb], on_request: true, max_time: 5d}

cpu_routes:
  batch:
    max_time: 5d
    max_cores: 128
    max_ram: 512GB
    cpu_arch_features: {haswell: hsw, broadwell: bdw, skylake: skl, cascadelake: csl, milan: milan}
  large-memory: {max_time: 5d, max_nodes: 1, max_cores: 80, max_ram: 2TB}
