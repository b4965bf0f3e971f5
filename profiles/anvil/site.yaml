format: 1
name: anvil
description: Anvil, Rosen Center for Advanced Computing (RCAC), Purdue University
source: >-
  github.com/PurdueRCAC/RCAC-Docs, docs/userguides/anvil: architecture and access at 48b57ad
  (December 2025), jobs at 10b3e4b and faqs at 09f90e2 (both undated)
date: 2026-12-27
evidence: {partitions: [wholenode, wide, gpu-debug]}
confidence: The site's page on jobs is undated. The pages read do not cover local scratch.
notes:
  - >-
    CPU, GPU and AI time are separate allocations, so give both --gpuhpc-account and
    --gpuhpc-gpu-account from those that mybalance lists.
  - For an H100, give the rule gpu_model="h100" and your AI allocation as its slurm_account.
  - A rule without a runtime gets the site's default of 30 minutes.
  - Run module load modtree/gpu before you load modules of GPU software.

dialect:
  gpu_flag: gpus-per-node     # the site asks for this one; the partition selects the model

# The pages show no form for the names of accounts, so these examples are made up.
account: {example: abc123456}
gpu_account: {example: abc123456-gpu}

# The site gives each weight for memory only roughly, and none for the cores of a GPU job.
charges: {combine: max}

nodes:
  a100:
    {count: 16, gpus: 4, gpu_mem: 40GB, cores: 128, ram: 515400MB,
     charges: {unit: GPU SU, gpu: 1, gb: 1/120}}
  h100:                       # needs an AI allocation (inferred)
    {count: 21, gpus: 4, gpu_mem: 80GB, cores: 96, ram: 1031000MB, on_request: true,
     charges: {unit: AI SU, gpu: 1}}  # (inferred) from the factor of ai

# A user may have 12 GPUs in use, so that is also the most for one job (inferred).
routes:
  gpu: {partition: gpu, nodes: [a100], max_time: 48h, max_gpus: 12}
  ai: {partition: ai, nodes: [h100], max_time: 48h, max_gpus: 12}
  gpu-debug:
    {partition: gpu-debug, nodes: [a100], max_time: 30m, max_nodes: 1, max_gpus: 2, max_submit: 2,
     on_request: true}

cpu_routes:
  shared: &cpu
    {partition: shared, max_time: 96h, max_nodes: 1, max_cores: 128, max_ram: 257400MB,
     charges: {unit: CPU SU, core: 1, gb: 1/2}}
  wholenode: {<<: *cpu, partition: wholenode, max_nodes: 16, max_submit: 2500, whole_nodes: true}
  wide: {<<: *cpu, partition: wide, max_time: 12h, max_nodes: 56, max_submit: 10, whole_nodes: true}
  highmem:                    # gb is (inferred) from a core's share of the memory
    {<<: *cpu, partition: highmem, max_time: 48h, max_ram: 1031400MB, max_submit: 4,
     charges: {unit: CPU SU, core: 1, gb: 1/8, factor: 4}}
  debug: {<<: *cpu, partition: debug, max_time: 2h, max_nodes: 2, max_submit: 2, on_request: true}
