format: 1
name: hyak
description: Hyak Klone, University of Washington
source: >-
  github.com/UWrc/UWrc.github.io at 5cb6396f and 74a0d4ac (undated, after January 2025), the pages
  get-started, scheduling-jobs and gpus under docs/systems/klone, and a tutorial at d83d7347
date: 2026-12-27
cluster_names: [klone]        # (inferred)
evidence: {partitions: [ckpt, ckpt-g2, cpu-g2]}
confidence: >-
  The site's pages are undated and have no GPU batch job to compare with. Most GRES types are
  inferred from the partitions' names.
notes:
  - >-
    Jobs go to ckpt-all, which is open to everyone. They can be requeued there at any time without
    a warning, and always are after about 8 hours with a GPU or 4 hours without.
  - >-
    To use your group's own nodes, give the rule their slurm_partition, such as gpu-a40, and the
    group's account. The command hyakalloc lists yours.
  - The site's default time and memory are not documented, so give each rule a runtime and mem.

dialect:
  gpu_flag: gpus-per-node     # the checkpoint partitions need the GPU's type

# RAM is nominal. Every GRES type but 2080ti and a40 is (inferred).
nodes:
  rtx2080ti: {partition: gpu-2080ti, gres_type: 2080ti, count: 13, gpus: 8, cores: 40, ram: 384GB}
  p100-16gb: {partition: gpu-p100, gres_type: p100, count: 2, gpus: 4, cores: 56, ram: 1TB}
  rtx6000:                    # the pages give both 24 and 48 GB; it counts as 24 GB (inferred)
    {partition: gpu-rtx6k, gres_type: rtx6k, count: 19, gpus: 8, cores: 40, ram: 384GB}
  titanrtx:                   # the model is (inferred) from its 24 GB
    {partition: gpu-titan, gres_type: titan, count: 1, gpus: 4, cores: 40, ram: 384GB}
  a100: {partition: gpu-a100, gres_type: a100, count: 8, gpus: 8, cores: 52, ram: 1TB}
  a40: {partition: gpu-a40, gres_type: a40, count: 32, gpus: 8, cores: 52, ram: 1TB}
  l40: {partition: gpu-l40, gres_type: l40, count: 15, gpus: 8, cores: 128, ram: 1536GB}
  l40s: {partition: gpu-l40s, gres_type: l40s, count: 18, gpus: 8, cores: 128, ram: 1536GB}
  h200:                       # that the checkpoint partitions have it is (inferred)
    {partition: gpu-h200, gres_type: h200, gpus: 8, cores: 128, ram: 2304GB}

# No partition has a time limit.
routes:
  ckpt-all: {partition: ckpt-all, preemptible: true}
  ckpt:
    partition: ckpt
    nodes: [rtx2080ti, p100-16gb, rtx6000, titanrtx, a100, a40]
    preemptible: true
    on_request: true
  ckpt-g2: {partition: ckpt-g2, nodes: [l40, l40s, h200], preemptible: true, on_request: true}
  owned: {on_request: true}   # each class's own partition, for the groups that bought such nodes

cpu_routes:
  ckpt-all: {partition: ckpt-all, preemptible: true, max_cores: 192, max_ram: 3TB}
  ckpt: {partition: ckpt, preemptible: true, on_request: true}
  ckpt-g2: {partition: ckpt-g2, preemptible: true, on_request: true}
  # Only for the groups that bought such nodes.
  compute: {partition: compute, on_request: true, max_cores: 40, max_ram: 192GB}
  bigmem: {partition: compute-bigmem, on_request: true, max_cores: 40, max_ram: 384GB}
  hugemem: {partition: compute-hugemem, on_request: true, max_cores: 40, max_ram: 750GB}
  ultramem: {partition: compute-ultramem, on_request: true, max_cores: 52, max_ram: 1536GB}
  cpu-g2: {partition: cpu-g2, on_request: true, max_cores: 192, max_ram: 1536GB}
  cpu-g2-mem2x: {partition: cpu-g2-mem2x, on_request: true, max_cores: 192, max_ram: 3TB}
