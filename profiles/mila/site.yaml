format: 1
name: mila
description: The Mila cluster, Quebec AI Institute
source: github.com/mila-iqia/mila-docs at 12229ef (August 2026), technical_reference
date: 2026-12-25
evidence: {partitions: [unkillable, short-unkillable]}
confidence: Site documents; they do not say whether a partition's caps are per job or per user
notes:
  - A rule with one GPU goes to unkillable, which allows at most 6 cores. For many jobs at once, set preemptible=True, which sends them to long.
  - This profile assumes that limits are per job, and that short-unkillable needs 4 GPUs.

dialect:
  gpu_flag: gres              # --gres=gpu:MODEL:N, or without MODEL for any GPU
  untyped_allowed: true

max_submit: 1000

# No GRES type is documented for the V100 and the A6000, so features select those.
nodes:
  v100: {count: 5, gpus: 8, gpu_mem: 32GB, cores: 40, ram: 384GB, features: [volta, 32gb, nvlink]}
  v100-dgx:
    {model: v100, count: 2, gpus: 8, gpu_mem: 32GB, cores: 40, ram: 512GB, features: [volta, 32gb, nvlink, dgx]}
  a100-40gb:                  # the type is documented for the DGX nodes only
    {gres_type: a100, count: 4, gpus: 4, cores: 48, ram: 512GB, features: [40gb, ampere, nvlink]}
  a100-40gb-dgx:
    {model: a100-40gb, gres_type: a100, count: 2, gpus: 8, cores: 128, ram: 1TB, features: [40gb, ampere, nvlink, dgx]}
  rtx8000:                    # 11 of them have 40 cores
    {gres_type: rtx8000, count: 51, gpus: 8, cores: 64, ram: 384GB, features: [turing, 48gb]}
  l40s: {gres_type: l40s, count: 91, gpus: 4, cores: 48, ram: 1TB, features: [lovelace, 48gb]}
  a6000: {count: 1, gpus: 8, cores: 64, ram: 1TB, features: [ampere, 48gb]}
  a100-80gb:                  # the type is documented for the DGX nodes only
    {gres_type: a100l, count: 30, gpus: 4, cores: 64, ram: 1TB, features: [80gb, ampere, nvlink]}
  a100-80gb-dgx:
    {model: a100-80gb, gres_type: a100l, count: 2, gpus: 8, cores: 128, ram: 2TB, features: [80gb, ampere, nvlink, dgx]}
  h100: {gres_type: h100, count: 2, gpus: 8, cores: 192, ram: 2TB, features: [hopper, 80gb, nvlink]}

# The two partitions that are never preempted are small. Give a sweep preemptible=True.
routes:
  unkillable:
    partition: unkillable
    nodes: &all_but_h100
      [v100, v100-dgx, a100-40gb, a100-40gb-dgx, rtx8000, l40s, a6000, a100-80gb, a100-80gb-dgx]
    max_gpus: 1
    max_cores: 6
    max_ram: 32GB
    max_time: 2d
  short-unkillable:
    partition: short-unkillable
    nodes: [l40s, a100-80gb, h100]
    min_gpus: 4               # (unconfirmed): it is "for large jobs", with no minimum given
    max_gpus: 4
    max_nodes: 1
    max_ram: 1000GB
    max_time: 3h
  long: &long {partition: long, nodes: *all_but_h100, preemptible: true, max_time: 7d}
  main: &main
    {<<: *long, partition: main, max_gpus: 2, max_nodes: 1, max_cores: 8, max_ram: 48GB, max_time: 5d}
  # These warn first, and then cancel the job instead of requeueing it.
  long-grace: {<<: *long, partition: long-grace, on_preemption: cancel, grace_time: 120s}
  main-grace: {<<: *main, partition: main-grace, on_preemption: cancel, grace_time: 120s}

# For unkillable-cpu (2 cores, 16 GB) or main-cpu, give the rule a slurm_partition.
cpu_routes:
  long-cpu: {partition: long-cpu, preemptible: true, max_time: 7d, max_cores: 96, max_ram: 1TB}
