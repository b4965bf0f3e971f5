format: 1
name: racc2
description: RACC2, University of Reading
source: Reading's guide "RACC2 - GPU computing"; lines marked (unconfirmed) are from users' notes
date: 2026-12-25
evidence: {partitions: [gpuscavenger]}
confidence: Site guide; the L40S nodes' names and the submit cap are unconfirmed
notes:
  - The only GPU partition that is open to everyone is preemptible. If your group owns nodes, add its partition to your profile.

dialect:
  gpu_flag: gres
  options: [--threads-per-core=1]

# No GRES type or feature is documented, so a model is chosen by excluding the other nodes.
nodes:
  l40s: {gpus: 4, ram: 768GB, count: 2, hosts: [racc2-gpu-2, racc2-gpu-3]}  # names (unconfirmed)
  h100x3: {model: h100, gpus: 3, gpu_mem: 96GB, ram: 384GB, count: 1, hosts: [racc2-gpu-0]}
  h100x2: {model: h100, gpus: 2, gpu_mem: 96GB, ram: 768GB, count: 1, hosts: [racc2-gpu-1]}

# If your group owns nodes, give rules its slurm_partition, or add a route for it.
routes:
  gpuscavenger:
    partition: gpuscavenger
    preemptible: true
    max_nodes: 1
    max_submit: 3             # (unconfirmed)

cpu_routes:
  default: {}                 # the default partition
