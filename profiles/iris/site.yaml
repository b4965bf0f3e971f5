format: 1
name: iris
description: Iris, University of Luxembourg (ULHPC)
source: >-
  github.com/ULHPC/ulhpc-docs at 5d0f9a2 (July 2026), docs: systems/iris/compute.md,
  slurm/partitions.md, slurm/qos.md, jobs/gpu.md, jobs/long.md, jobs/best-effort.md and
  policies/usage-charging.md
date: 2026-12-27
evidence: {hosts: ["*.iris-cluster.uni.lux"], partitions: [batch, bigmem, gpu], features: [volta32]}
confidence: >-
  The facts are from the site's guide. It says little about the H100 node, and its pages disagree
  on the feature of the 16 GB V100s.
notes:
  - University members have a default account; project work and other users must name one.
  - Prices are for internal partners, before VAT. University staff do not pay for internal work.
  - A rule without a runtime gets 2 hours, and one of over 2 days needs access to the long QoS.
  - A rule gets the H100 node only if it asks for it, as with gpu_model="h100".

dialect:
  gpu_flag: gpus
  task_flag: ntasks-per-node

account: {required: false}

# The list of October 2022 has no price for the H100, and none that depends on the QoS. That memory
# is rounded up to whole GPUs or cores is (inferred) from its example for cores.
charges: {unit: EUR, combine: max, rounding: up}

# RAM is the installed amount. The 16 GB nodes' feature is volta on some pages and volta16 on
# others, so their hosts select them.
nodes:
  v100-16gb:
    {count: 18, gpus: 4, cores: 28, ram: 768GB, cpu_arch: skylake, features: [skylake],
     hosts: "iris-[169-186]", charges: &v100_price {gpu: 1, core: 1/7, gb: 1/192, factor: 1.25}}
  v100-32gb:
    {count: 6, gpus: 4, cores: 28, ram: 768GB, cpu_arch: skylake, features: [volta32, skylake],
     hosts: "iris-[191-196]", charges: *v100_price}
  h100: {count: 1, cores: 112, on_request: true}  # its GPU count and RAM are not published

routes:
  gpu: {partition: gpu, nodes: &v100 [v100-16gb, v100-32gb], max_time: 2d, max_nodes: 4}
  gpu-long: {partition: gpu, qos: iris-gpu-long, nodes: *v100, max_time: 14d, max_nodes: 2}
  hopper: {partition: hopper, nodes: [h100], max_time: 2d, max_nodes: 1}
  hopper-long: {partition: hopper, qos: iris-hopper-long, nodes: [h100], max_time: 14d, max_gpus: 1}
  # The QoS besteffort allows 50 days, but the partitions' limit still applies (inferred).
  gpu-besteffort:
    {partition: gpu, qos: besteffort, nodes: *v100, preemptible: true, max_time: 2d, max_nodes: 4}
  hopper-besteffort:
    {partition: hopper, qos: besteffort, nodes: [h100], preemptible: true, max_time: 2d}

cpu_routes:
  batch: &batch
    partition: batch
    max_time: 2d
    max_nodes: 64
    max_cores: 28
    max_ram: 112GB            # of 128 GB; the guide sends larger jobs to bigmem
    cpu_arch_features: {broadwell: broadwell, skylake: skylake}
    charges: {core: 1, gb: 28/128, factor: 0.0089}
  batch-long: {<<: *batch, qos: iris-batch-long, max_time: 14d, max_nodes: 16}
  bigmem: &bigmem
    {partition: bigmem, max_time: 2d, max_nodes: 1, max_cores: 112, max_ram: 3072GB,
     charges: {core: 1, gb: 112/3072, factor: 0.0535}}
  bigmem-long: {<<: *bigmem, qos: iris-bigmem-long, max_time: 14d}
  batch-besteffort: {<<: *batch, qos: besteffort, preemptible: true}
