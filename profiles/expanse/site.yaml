format: 1
name: expanse
description: Expanse, San Diego Supercomputer Center (SDSC), UC San Diego
source: >-
  github.com/sdsc-hpc-training-org/expanse-101 at 97210ca (a page of June 2024), docs/index.md, and
  an undated copy of SDSC's user guide (jobs, GPU nodes, charging, the AI resource and storage)
date: 2026-12-27
evidence: {partitions: [gpu-shared, large-shared, gpu-preempt]}
confidence: >-
  The site's tutorial dates from 2024. The H100s, memory limits, Lustre and scratch come from an
  undated copy of the user guide.
notes:
  - >-
    The H100s need a NAIRR Pilot allocation and gpu_model="h100", and their nodes cannot reach
    Lustre.
  - All other jobs ask for nodes with Lustre, because jobs should not run from your home directory.
  - A job with four GPUs, or on several nodes, gets whole nodes and is charged for them.
  - Every job costs at least 1 SU, which gpuhpc's figures leave out.
  - The limits on queued jobs count everyone in your allocation, not only you.

dialect:
  gpu_flag: gpus
  task_flag: ntasks-per-node
  constraint: [lustre]        # (unconfirmed) without it, a job may get a node that lacks Lustre

account: {example: abc123}    # expanse-client lists yours
scratch: {path: /scratch/$USER/job_$SLURM_JOB_ID}  # (unconfirmed)

# The weights are from the user guide (unconfirmed), which has none for the H100s.
charges: {combine: max}

nodes:
  v100:                       # the RAM is (unconfirmed)
    {model: v100-sxm2, count: 52, gpus: 4, gpu_mem: 32GB, cores: 40, ram: 377308MB,
     charges: {unit: GPU SU, gpu: 1, core: 1/10, gb: 1/92}}
  h100:                       # (unconfirmed), as are its routes; the RAM is what is installed
    {gres_type: h100, count: 34, gpus: 4, cores: 72, ram: 1TB, on_request: true}

# A GPU comes with only 1 GB by default, so this profile chose each default_ram. They add no charge
# on the V100s. That preemption cancels a job is from a training talk (unconfirmed).
routes:
  gpu-shared: &shared
    {partition: gpu-shared, nodes: [v100], max_time: 48h, max_nodes: 1, max_gpus: 3, max_submit: 24,
     default_ram: 64GB}
  gpu: &whole
    {partition: gpu, nodes: [v100], max_time: 48h, max_nodes: 4, max_submit: 8, whole_nodes: true,
     default_ram: 368GB}
  nairr-gpu-shared:
    <<: *shared
    partition: nairr-gpu-shared
    nodes: [h100]
    max_submit: 16
    dialect: {constraint: []}  # these nodes have no Lustre
  nairr-gpu: {<<: *whole, partition: nairr-gpu, nodes: [h100], dialect: {constraint: []}}
  gpu-preempt:
    {partition: gpu-preempt, nodes: [v100], max_time: 7d, max_nodes: 1, max_submit: 24,
     default_ram: 64GB, preemptible: true, on_preemption: cancel, charges: {factor: 0.8}}
  gpu-debug:
    {<<: *shared, partition: gpu-debug, max_time: 30m, max_nodes: 2, max_gpus: 2, max_submit: 2,
     on_request: true}

# Each max_ram is (unconfirmed). This profile chose the default_ram of compute: the whole node.
cpu_routes:
  shared:
    {partition: shared, max_time: 48h, max_nodes: 1, max_cores: 127, max_ram: 249208MB,
     max_submit: 4096, charges: &cpu_charges {unit: CPU SU, core: 1, gb: 1/2}}
  compute:
    {partition: compute, max_time: 48h, max_nodes: 32, max_cores: 128, max_ram: 249208MB,
     max_submit: 64, default_ram: 249208MB, whole_nodes: true, charges: *cpu_charges}
  large-shared:
    {partition: large-shared, max_time: 48h, max_nodes: 1, max_cores: 128, min_ram: 256GB,
     max_ram: 2055638MB, max_submit: 4, charges: *cpu_charges}
  preempt:
    {partition: preempt, max_time: 7d, max_nodes: 32, max_cores: 128, max_ram: 249208MB,
     max_submit: 128, preemptible: true, on_preemption: cancel,
     charges: {<<: *cpu_charges, factor: 0.8}}
  debug:
    {partition: debug, max_time: 30m, max_nodes: 2, max_cores: 128, max_ram: 249208MB,
     max_submit: 2, on_request: true, charges: *cpu_charges}
