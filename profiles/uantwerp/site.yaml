format: 1
name: uantwerp
description: Vaughan and Leibniz, University of Antwerp
source: The VSC guide "GPU computing @ UAntwerp" and the site's hardware and Slurm pages
date: 2026-12-25
cluster_names: [vaughan, leibniz]  # (unconfirmed)
evidence: {partitions: [ampere_gpu, arcturus_gpu]}
confidence: Site guide and documents
notes:
  - Only rules that ask for AMD GPUs get the MI100s.

dialect:
  gpu_flag: gpus              # without a GRES type: the partition selects the model

default_vendor: nvidia        # the MI100s are only for rules that ask for AMD
account: {pattern: "ap_*", example: ap_example}

# Jobs here start in a clean environment unless told otherwise; gpuhpc sends --export=ALL.
# Each GPU comes with its share of the cores. The guide gives 14 for pascal_gpu and calls the
# others similar.
nodes:
  p100:
    {partition: pascal_gpu, count: 2, gpus: 2, gpu_mem: 16GB, cores: 28, ram: 128GB, default_cores_per_gpu: 14}
  a100:
    {partition: ampere_gpu, count: 1, gpus: 4, gpu_mem: 40GB, cores: 64, ram: 256GB, default_cores_per_gpu: 16}
  mi100:
    {partition: arcturus_gpu, count: 2, gpus: 2, cores: 64, ram: 256GB, default_cores_per_gpu: 32}

routes:
  gpu: {max_time: 24h}        # the site allows no more; a rule with no runtime gets the site's 1 hour

cpu_routes:
  default: {}                 # the default partition
