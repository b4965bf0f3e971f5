format: 1
name: kuleuven-wice
description: wICE, KU Leuven
source: >-
  github.com/hpcleuven/VscDocumentation at f320f4f8 (July 2026), source/leuven, with charges from
  credits.rst
date: 2026-12-25
cluster_names: [genius]       # wICE shares the login nodes of Genius
evidence: {partitions: [batch_long, gpu_a100, gpu_h100]}
confidence: Site documents; they give no submit caps and no multi-node GPU example
notes:
  - Start MPI programs with mpirun, because srun may hang.

dialect:
  gpu_flag: gpus-per-node     # without a GRES type: the partition selects the model

account: {pattern: "*_*", example: lp_myproject}  # lp_PROJECT or intro_vscNNNNN

# The site's weights are for a minute. Memory counts as the cores that it comes with; its weights
# are (inferred) from the memory for each core.
charges: {unit: credits, combine: gpus-plus-max, rounding: down, factor: 60}

# Start MPI programs with mpirun: this Slurm has no PMI, so srun may hang.
nodes:
  a100:
    {partition: gpu_a100, count: 4, gpus: 4, gpu_mem: 80GB, cores: 72, ram: 512GB,
     max_cores_per_gpu: 18, max_ram_per_gpu: 126000MB,
     charges: {gpu: 141.6666667, core: 2.546296296, gb: 0.372486}}
  h100:
    {partition: gpu_h100, count: 5, gpus: 4, gpu_mem: 80GB, cores: 64, ram: 768GB,
     max_cores_per_gpu: 16, max_ram_per_gpu: 187200MB,
     charges: {gpu: 569.444, core: 3.472222222, gb: 0.303893}}

# The login nodes default to another cluster, so every route names this one.
# For gpu_a100_debug and interactive, give the rule a slurm_partition.
routes:
  gpu: {cluster: wice, max_time: 72h}

# max_ram is the node's cores times the site's memory for each core.
cpu_routes:
  batch:
    {cluster: wice, partition: batch, max_time: 72h, max_cores: 72, max_ram: 244800MB,
     charges: &icelake {core: 2.546296296, gb: 0.766884}}
  long:
    {cluster: wice, partition: batch_long, max_time: 168h, max_cores: 72, max_ram: 244800MB,
     charges: *icelake}
  bigmem:
    {cluster: wice, partition: bigmem, max_time: 72h, max_cores: 72, max_ram: 2016000MB,
     charges: {core: 4.39815, gb: 0.160846}}
