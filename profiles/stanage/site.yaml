format: 1
name: stanage
description: Stanage, University of Sheffield
source: >-
  github.com/rcgsheffield/sheffield_hpc at f60c6e60 (July 2024), stanage/GPUComputingStanage.rst,
  stanage/cluster_specs.rst and hpc/scheduler
date: 2026-12-27
cluster_names: [stanage.alces.network]
evidence: {hosts: ["*.stanage.alces.network"]}
confidence: >-
  The site's documents date from July 2024 and give no limits for GPU jobs.
  Newer H100 NVL nodes are missing.
notes:
  - In a rule's command, start tasks with srun --export=ALL, or they may lose your environment.
  - The site advises asking for a little more memory than the GPU has, such as mem="82GiB".
  - >-
    Users' scripts show a newer partition, gpu-h100-nvl. To try it, give a rule that
    slurm_partition and qos="gpu".

dialect:
  gpu_flag: gres              # --gpus and the --gpus-per-* options do not work

max_array_size: 1000

# The site gives every job a node-local $TMPDIR, so there is no scratch to ask for.
# RAM is as installed; the usable amount is not published.
nodes:
  a100-sxm4: {partition: gpu, count: 15, gpus: 4, gpu_mem: 80GB, cores: 48, ram: 512GB}
  h100-pcie: {partition: gpu-h100, count: 6, gpus: 2, cores: 48, ram: 512GB}

routes:
  gpu:                        # each node class through its own partition
    qos: gpu
    max_time: 96h             # (inferred) from the default partition's limit

cpu_routes:
  default:                    # the default partition; most of its nodes have 251 GB
    {max_time: 96h, max_cores: 64, max_ram: 2014GB}
