format: 1
name: accre
description: ACCRE, Vanderbilt University, with a partition for each GPU
source: ACCRE's guide "GPUs at ACCRE"; GPU memory is the cards' nominal size
date: 2026-12-25
evidence: {partitions: [a6000x4, a4000x4]}
confidence: Site guide; the site has since moved to the scheme in accre-batch-gpu
notes:
  - For each GPU, a job may use only that GPU's share of the node's cores.
  - Give the account for GPU jobs with --gpuhpc-gpu-account.
  - The site has since moved to the scheme of accre-batch-gpu.

dialect:
  gpu_flag: gres
  partition_lists: true       # if your account may not use them all, each is tried in turn

# GPU jobs need an account of their own; slurm_groups lists yours.
account: {required: false, example: accre}
gpu_account: {pattern: "*_acc", example: accre_gpu_acc}

# A job may not have more cores than come with its GPUs.
nodes:
  a6000x2:
    {model: a6000, partition: a6000x2, count: 7, gpus: 2, cores: 24, ram: 125GB, max_cores_per_gpu: 12}
  a6000x4:
    {model: a6000, partition: a6000x4, count: 21, gpus: 4, cores: 128, ram: 503GB, max_cores_per_gpu: 32}
  a4000x4:
    {model: a4000, partition: a4000x4, count: 1, gpus: 4, cores: 48, ram: 376GB, max_cores_per_gpu: 12}
  a4000x8:
    {model: a4000, partition: a4000x8, count: 2, gpus: 8, cores: 32, ram: 250GB, max_cores_per_gpu: 4}
  turing:
    {model: rtx2080ti, partition: turing, count: 21, gpus: 4, cores: 48, ram: 376GB, max_cores_per_gpu: 12}
  pascal:
    {model: titanxp, partition: pascal, count: 22, gpus: 4, cores: 8, ram: 250GB, max_cores_per_gpu: 2}

routes:
  gpu: {}                     # every node class, each through its own partition

cpu_routes:
  default: {}                 # the default partition
