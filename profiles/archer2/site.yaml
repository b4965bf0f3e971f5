format: 1
name: archer2
description: ARCHER2 and its GPU development platform, EPCC
source: >-
  github.com/EPCCed/archer2-docs at af93e727 (January 2025), docs/user-guide, with charges from
  scheduler.md and gpu.md
date: 2026-12-25
evidence: {hosts: ["*.archer2.ac.uk"]}
confidence: Site documents of 2025; they do not list every option that gets a GPU job refused
notes:
  - The compute nodes do not mount /home, so keep Python and the workflow on /work.
  - The site recommends --export=none. This profile sends --export=ALL, so that jobs have your environment.

# A GPU job names only its GPUs; cores and memory come with them, and srun lays out the tasks.
# The site advises --export=none, but Snakemake needs its environment in the job.
# Compute nodes do not mount /home: keep Python and the workflow on /work.
dialect:
  gpu_flag: gpus
  gpus_means_per_node: true
  task_flag: none             # --ntasks is refused
  cpu_flag: none              # --cpus-per-task is refused
  memory_flag: none

default_vendor: amd
account: {pattern: "*[0-9]*", example: t01}  # your budget code
charges: {unit: CU, node: 1}  # even a free job needs a budget that is not empty

nodes:
  mi210:
    {count: 4, gpus: 4, cores: 32, ram: 512GB,
     default_cores_per_gpu: 8, max_cores_per_gpu: 8, max_ram_per_gpu: 128GB, charges: {factor: 0}}

routes:
  shared: {partition: gpu, qos: gpu-shd, max_gpus: 2, max_nodes: 1, max_time: 12h, max_submit: 2}
  exclusive:
    {partition: gpu, qos: gpu-exc, max_nodes: 2, max_time: 12h, max_submit: 2,
     whole_nodes: true, dialect: {options: [--exclusive]}}

cpu_routes:
  serial:
    {partition: serial, qos: serial, max_nodes: 1, max_cores: 32, max_ram: 128GB, max_time: 24h,
     max_submit: 32, dialect: {task_flag: ntasks, cpu_flag: cpus-per-task, memory_flag: mem},
     charges: {factor: 0}}
  standard: &whole_nodes
    {partition: standard, qos: standard, max_nodes: 1024, max_cores: 128, max_ram: 256GB, max_time: 24h,
     max_submit: 64, dialect: {task_flag: ntasks-per-node, cpu_flag: cpus-per-task, nodes_required: true},
     whole_nodes: true}
  long: {<<: *whole_nodes, qos: long, max_nodes: 64, max_time: 96h, max_submit: 16}
