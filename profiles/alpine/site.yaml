format: 1
name: alpine
description: Alpine, University of Colorado Boulder Research Computing
source: >-
  github.com/ResearchComputing/Documentation at 957b92b (August 2026),
  docs/clusters/alpine/alpine-hardware.md, and error-status-codes.md and job-resources.md in
  docs/running-jobs
date: 2026-12-27
evidence: {partitions: [aa100, ami100]}
confidence: >-
  The facts are from the site's documents. They give no figure for the cap on RAM for each GPU,
  and the GPU limits of a job are inferred from those of a user.
notes:
  - The login nodes also serve Blanca, so run module load slurm/alpine before you start a workflow.
  - A GPU job has one node. Its RAM for each GPU is capped too, which this profile cannot check.
  - A time is required, so a rule without a runtime gets 2 hours.
  - Users from CU Anschutz may have only 200 jobs in all.

dialect:
  gpu_flag: gres              # with a type, or the site picks the one with the least memory

account: {required: false, example: ucb-general}  # (inferred): the examples give none
max_array_size: 1000
scratch: {path: $SLURM_SCRATCH}

# Memory is charged as its share of a node's cores. That this holds for GPU jobs is (inferred).
charges: {unit: SU, combine: gpus-plus-max}

# RAM is the cores times the published RAM for each core (inferred).
# The site does not say how many nodes have each type of A100, H200 or RTX Pro 6000.
nodes:
  a100-40gb: &milan
    {gres_type: a100-40gb, partition: aa100, gpus: 3, cores: 64, ram: 243GB, max_cores_per_gpu: 21,
     charges: {gpu: 108.6, core: 1, gb: 1/3.8}}
  a100-80gb: {<<: *milan, gres_type: a100_80gb}
  l40: {<<: *milan, gres_type: l40, partition: al40, count: 3}
  mi100: {<<: *milan, gres_type: mi100, partition: ami100, count: 7}
  rtx_pro_6000:
    {gres_type: rtx_pro_6000, partition: artxpro6000, gpus: 4, cores: 128, ram: 1536GB,
     max_cores_per_gpu: 32, charges: {gpu: 260.4, core: 1, gb: 1/12}}
  h200:
    {gres_type: h200, partition: ah200, gpus: 4, cores: 128, ram: 1536GB, max_cores_per_gpu: 32,
     charges: {gpu: 370.4, core: 1, gb: 1/12}}
  gh200:
    {gres_type: gh200, partition: gh200, count: 2, gpus: 1, cores: 72, ram: 475GB,
     charges: {gpu: 260.64, core: 1, gb: 1/6.65}}
  # MIG slices
  a100_3g.20gb:
    {gres_type: a100_3g.20gb, partition: aa100, count: 1, gpus: 6, ram: 243GB,
     max_cores_per_gpu: 10, charges: {gpu: 54.3, core: 1, gb: 1/3.8}}
  rtx_pro_6000_1g.24gb:
    {gres_type: rtx_pro_6000_1g.24gb, partition: artxpro6000, ram: 1536GB, max_cores_per_gpu: 8,
     charges: {gpu: 65.1, core: 1, gb: 1/12}}
  rtx_pro_6000_2g.48gb:
    {gres_type: rtx_pro_6000_2g.48gb, partition: artxpro6000, ram: 1536GB, max_cores_per_gpu: 16,
     charges: {gpu: 130.2, core: 1, gb: 1/12}}
  h200_2g.35gb:
    {gres_type: h200_2g.35gb, partition: ah200, ram: 1536GB, max_cores_per_gpu: 10,
     charges: {gpu: 123.5, core: 1, gb: 1/12}}
  h200_3g.71gb:
    {gres_type: h200_3g.71gb, partition: ah200, ram: 1536GB, max_cores_per_gpu: 16,
     charges: {gpu: 185.2, core: 1, gb: 1/12}}

# This profile chose each default_time.
routes:
  gpu-normal:
    qos: gpu-normal
    nodes: [a100-40gb, a100-80gb, l40, mi100, rtx_pro_6000, h200,
            rtx_pro_6000_1g.24gb, rtx_pro_6000_2g.48gb, h200_2g.35gb, h200_3g.71gb]
    max_nodes: 1
    max_time: 24h
    default_time: 2h
    max_submit: 1000
    rank: 1
  # Under gpu-long, a user may have 3, 2 or 1 GPUs at a time, depending on their type.
  gpu-long: &long
    {qos: gpu-long, nodes: [a100-40gb, l40, mi100], max_gpus: 3, max_nodes: 1, max_time: 7d,
     default_time: 2h, max_submit: 200, rank: 2}
  gpu-long-two:
    <<: *long
    nodes: [rtx_pro_6000, h200,
            rtx_pro_6000_1g.24gb, rtx_pro_6000_2g.48gb, h200_2g.35gb, h200_3g.71gb]
    max_gpus: 2
  gpu-long-one: {<<: *long, nodes: [a100-80gb], max_gpus: 1}
  gpu-testing:                # for tests and builds only
    {qos: gpu-testing, nodes: [a100_3g.20gb, mi100], on_request: true, max_gpus: 1, max_nodes: 1,
     max_time: 1h, default_time: 1h, max_submit: 5, rank: 3, charges: {factor: 0.1}}
  gh200:                      # the site grants access on request
    {qos: gh200, nodes: [gh200], on_request: true, max_nodes: 1, max_time: 7d, default_time: 2h,
     max_submit: 1, rank: 3}

cpu_routes:
  cpu-normal: &cpu            # the largest nodes; most have 64 cores and half this RAM
    {partition: acpu, qos: cpu-normal, max_nodes: 128, max_cores: 128, max_ram: 486GB,
     max_time: 24h, default_time: 2h, max_submit: 1000, charges: {core: 1, gb: 1/3.8}}
  cpu-long: {<<: *cpu, qos: cpu-long, max_nodes: 20, max_time: 7d, max_submit: 200}
  mem-normal: &mem
    {partition: amem, qos: mem-normal, max_cores: 128, min_ram: 256GB, max_ram: 1990GB,
     max_time: 24h, default_time: 2h, max_submit: 1000, charges: {core: 1, gb: 1/15.55, factor: 4}}
  mem-long: {<<: *mem, qos: mem-long, max_time: 7d, max_submit: 200}
  testing:
    {partition: atesting, qos: testing, on_request: true, max_nodes: 2, max_cores: 8, max_time: 1h,
     default_time: 1h, max_submit: 5, charges: {core: 1, gb: 1/3.8, factor: 0.025}}
  compile:
    {partition: acompile, qos: compile, on_request: true, max_nodes: 1, max_cores: 4, max_time: 12h,
     default_time: 2h, max_submit: 4}
