format: 1
name: icer
description: ICER HPCC, Michigan State University
source: >-
  ICER's guide "Requesting GPUs" and its hardware tables, and the pages job_policies and
  Scavenger_Queue in github.com/MSU-ICER/hpcc-user-documentation at b4423cdf (October 2024);
  (unconfirmed) lines are from users' notes
date: 2026-12-25
cluster_names: [msuhpcc]      # from users' output
evidence: {features: [nif, nal, amd20]}
confidence: Site guide and documents; the H200 and L40S nodes are unconfirmed
notes:
  - preemptible=True sends --qos=scavenger.
  - >-
    The prices count against the yearly limits, which buy-in accounts do not have. A GPU job also
    uses CPU hours (inferred), which gpuhpc's figures leave out.

dialect:
  gpu_flag: gpus              # --gpus=TYPE:N
  constraint_prefix: "NOAUTO:"  # without it, the site rewrites the constraint

max_submit: 1000

# One GRES type covers both A100 sizes, so a feature tells them apart.
nodes:
  v100-amd20: {model: v100, gres_type: v100, features: [nvf, amd20], gpus: 4, gpu_mem: 32GB, cores: 48, ram: 178GB}
  v100-intel18: {model: v100, gres_type: v100, features: [intel18], gpus: 8, gpu_mem: 32GB, cores: 40, ram: 367GB}
  a100-40gb: {gres_type: a100, features: [nif], gpus: 4, cores: 64, ram: 256GB}
  a100-80gb: {gres_type: a100, features: [nal], gpus: 4, cores: 128, ram: 512GB}
  l40s: {gres_type: l40s, gpus: 8, cores: 192, ram: 768GB}  # (unconfirmed)
  h200: {gres_type: h200, gpus: 8, cores: 192, ram: 768GB}  # (unconfirmed); some nodes have 4 GPUs

# No partition is sent: the site routes jobs itself.
routes:
  default: {max_time: 7d, charges: {unit: GPU hours, gpu: 1}}
  scavenger:
    {qos: scavenger, max_time: 7d, preemptible: true, charges: {unit: GPU hours, factor: 0}}

cpu_routes:
  default: {max_time: 7d, charges: {unit: CPU hours, core: 1}}
  scavenger:
    {qos: scavenger, max_time: 7d, preemptible: true, charges: {unit: CPU hours, factor: 0}}
