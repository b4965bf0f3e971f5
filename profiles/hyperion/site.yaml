format: 1
name: hyperion
description: Hyperion, Donostia International Physics Center
source: DIPC's guide "Using GPU accelerators"; lines marked (unconfirmed) are from users' notes
date: 2026-12-25
evidence: {partitions: [general, preemption-gpu], features: [gpu-icelake, gpu-cascadelake]}
confidence: Site guide; time limits and the preemption partition's cards are unconfirmed
notes:
  - A job with fewer than 4 GPUs per node can use the SXM4 A100s only in the preemptible partition preemption-gpu.

dialect:
  gpu_flag: gres              # without a GRES type: a constraint selects the model
  task_flag: ntasks-per-node

max_submit: 1000              # (unconfirmed)

# Cores and RAM are not published, so they are not checked.
nodes:
  rtx3090: {gpus: 2, cpu_arch: cascadelake, features: [rtx3090, gpu-cascadelake]}
  a6000: {gpus: 1, cpu_arch: icelake, features: [a6000, gpu-icelake]}
  a100-pcie:                  # its first feature and its memory are (unconfirmed)
    {gpus: 8, gpu_mem: 80GB, cpu_arch: icelake, features: [a100-pcie, a100, gpu-icelake]}
  a100-sxm4:                  # its first feature and its memory are (unconfirmed)
    {gpus: 8, gpu_mem: 80GB, cpu_arch: icelake, features: [a100-sxm4, a100, gpu-icelake], count: 4}
  a30: {gpus: 2, features: [a30]}          # (unconfirmed)
  rtx4090: {gpus: 1, features: [rtx4090]}  # (unconfirmed)
  pro6000: {gpus: 1, features: [pro6000]}  # (unconfirmed)

routes:
  general:
    partition: general
    nodes: [rtx3090, a6000, a100-pcie, a100-sxm4]
    min_gpus_per_node: {a100-sxm4: 4}
    qos_by_time: &by_time {regular: 1d, long: 2d, xlong: 8d}  # limits (unconfirmed)
  preemption-gpu:             # smaller jobs reach the SXM4 nodes only here
    partition: preemption-gpu
    nodes: [a100-sxm4]
    preemptible: true
    max_gpus: 3
    qos: preemption-gpu       # (unconfirmed), as are the next two
    max_time: 8d
    max_nodes: 1
  preemption:                 # (unconfirmed)
    partition: preemption
    nodes: [rtx3090, a30, rtx4090, pro6000]
    preemptible: true
    qos_by_time: *by_time

cpu_routes:
  general: {partition: general, qos_by_time: *by_time}
