format: 1
name: olivia
description: Olivia, Sigma2 and NRIS, Norway
source: >-
  github.com/UNINETTSigma2/documentation at e0347991 (July 2026): hpc_machines/olivia.md,
  jobs/job_types/olivia_job_types.md, jobs/job_scripts/olivia_job_scripts.md and
  jobs/projects_accounting.md
date: 2026-12-27
evidence: {hosts: ["*.sigma2.no"], partitions: [accel, small, large]}
confidence: >-
  The facts are from the site's guide. The login nodes' architecture is inferred, and no submit
  limit is given.
notes:
  - >-
    The GPU nodes are ARM machines and the login nodes are not, so GPU rules need
    cpu_arch="aarch64".
  - Install gpuhpc and Snakemake for ARM too, and name that Python with python in the class gh200.
  - A job must run "module load NRIS/GPU" before it loads the site's GPU software.
  - >-
    Olivia requires a time and memory, so a rule without them gets 1 hour, and 110 GB in a GPU job
    or 4 GB in a CPU job.

login_arch: x86_64            # (inferred)

dialect:
  gpu_flag: gpus

account: {pattern: "nn*", example: nn9997k}
max_array_size: 1000

nodes:
  gh200:                      # its RAM includes the GPUs' memory (inferred)
    {count: 112, gpus: 4, gpu_mem: 96GB, cpu_arch: aarch64, cores: 288, ram: 808GB}

# Every default_time and default_ram is this profile's choice.
routes:
  accel: &accel
    {partition: accel, max_time: 7d, max_gpus: 32, default_time: 1h, default_ram: 110GB,
     charges: {unit: GPU hours, gpu: 1}}
  accel-devel: {<<: *accel, qos: devel, on_request: true, max_time: 2h, max_gpus: 16}

cpu_routes:
  small: &small
    partition: small
    max_time: 7d
    max_nodes: 1
    max_cores: 256
    max_ram: 741GB
    default_time: 1h
    default_ram: 4GB
    scratch: &local {path: /localscratch/$SLURM_JOB_ID}
    charges: {unit: billing hours, core: 1, gb: 0.3399205, combine: max}
  large: &large
    partition: large
    whole_nodes: true
    max_time: 7d
    max_nodes: 9
    max_cores: 256
    max_ram: 741GB
    default_time: 1h
    scratch: *local
    dialect: {nodes_required: true, memory_flag: none}  # it refuses any memory request
    charges: {unit: billing hours, node: 256}
  small-devel: {<<: *small, qos: devel, on_request: true, max_time: 2h}
  large-devel:                # 1152 billing units, at 256 a node
    {<<: *large, qos: devel, on_request: true, max_time: 2h, max_nodes: 4}
