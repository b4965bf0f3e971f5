format: 1
name: bede
description: Bede, N8 Centre of Excellence (N8 CIR), Durham University
source: >-
  github.com/N8-CIR-Bede/documentation at 675b87c (July 2025), usage/index.rst and
  hardware/index.rst
date: 2026-12-27
evidence: {partitions: [infer, gh, ghtest]}
confidence: >-
  The site's documents date from July 2025. They do not say whether a job without a GPU is
  accepted, or what ghbatch does.
notes:
  - The login, V100 and T4 nodes are POWER9, so Python and your programs must be built for ppc64le.
  - >-
    Only rules that ask for a GH200 get one. Install Snakemake and gpuhpc for aarch64 too, and name
    that Python with the python key of the gh200 class in your own site file.
  - There are no CPU nodes. Make small CPU rules local, and give the larger ones a GPU.
  - Start MPI programs with bede-mpirun, which chooses the number of ranks.

login_arch: ppc64le           # not for a ghlogin session, which is aarch64 and ends after 8 h

# Cores and memory come in proportion to the GPUs, and the site's examples ask for neither.
dialect:
  gpu_flag: gres              # without a type: the partition selects the model
  task_flag: none
  cpu_flag: none
  memory_flag: none

account: {pattern: "bd*", example: bddur01}  # your project; the pattern is (inferred)

# The shares of a V100 and a T4 are a quarter of the installed cores and RAM (inferred).
# Each POWER9 core has four hardware threads.
nodes:
  v100:
    {count: 32, gpus: 4, gpu_mem: 32GB, cpu_arch: ppc64le, cores: 32, ram: 512GB,
     default_cores_per_gpu: 8, max_cores_per_gpu: 8, max_ram_per_gpu: 128GB}
  t4:
    {count: 4, gpus: 4, cpu_arch: ppc64le, cores: 40, ram: 256GB,
     default_cores_per_gpu: 10, max_cores_per_gpu: 10, max_ram_per_gpu: 64GB}
  gh200: {count: 5, gpus: 1, cpu_arch: aarch64, cores: 72, ram: 480GB, default_cores_per_gpu: 72}

routes:
  gpu: {partition: gpu, nodes: [v100], max_time: 48h}
  infer: {partition: infer, nodes: [t4], max_time: 48h}
  gh: &gh
    partition: gh
    nodes: [gh200]
    max_time: 48h
    whole_nodes: true
    dialect: {submit_command: ghbatch}
  test: {partition: test, nodes: [v100], max_time: 30m, max_nodes: 2, on_request: true}
  ghtest: {<<: *gh, partition: ghtest, max_time: 30m, max_nodes: 2, on_request: true}

# There are no CPU nodes, and no page shows a job without a GPU.
cpu_routes: {}
