format: 1
name: nesi
description: Mahuika, New Zealand eScience Infrastructure (NeSI), REANNZ
source: >-
  github.com/nesi/support-docs at 16ba8d49 (August 2026), Using_GPUs.md, Hardware.md and
  Job_Limits.md in docs/Batch_Computing, and docs/Getting_Started/Allocations/What_is_an_allocation.md
date: 2026-12-27
cluster_names: [hpc]
evidence:
  {hosts: ["*.hpc.nesi.org.nz"], partitions: [genoa, milan, hugemem], gres_types: [l4, a100, h100]}
confidence: >-
  The site's documents date from August 2026. They give no default time, and usable memory for
  only some nodes.
notes:
  - >-
    Your running jobs may hold 14 GPU-days and 6 H100s in all, so a close runtime lets more of
    them run at once.
  - >-
    $TMPDIR is in RAM and counts against the job's memory. A rule with disk_mb gets the
    node's 1.5 TB disk instead, which serves one job at a time.
  - The site asks you to group short Snakemake jobs, so that each Slurm job lasts 30 minutes.
  - >-
    A job may wait with the reason BadConstraints when nothing is wrong. If it is also held, free it
    with scontrol release.

dialect:
  gpu_flag: gpus-per-node     # --gpus-per-node=TYPE:N

account: {required: false, example: nesi99991}  # needed if you are in several projects
max_submit: 1000
max_array_size: 1000
scratch: {option: --gres=ssd, path: $JOB_SCRATCH_DIR, max_size: 1500GB}

# The RTX PRO 6000 has no published price. That of a CPU job depends on the node that the site picks.
charges: {unit: compute units}

# Each node keeps two cores for the file system; on the GPU nodes that is (inferred).
# RAM is as installed, and jobs get a few percent less. The A100's is (inferred) from CPU nodes.
nodes:
  l4:
    {gres_type: l4, count: 4, gpus: 4, cores: 166, ram: 1536GB,
     charges: {gpu: 4, core: 1.4, gb: 0.2}}
  a100-sxm4:
    {gres_type: a100, count: 4, gpus: 4, gpu_mem: 80GB, cores: 62, ram: 480GB,
     charges: {gpu: 18, core: 0.9, gb: 0.13}}
  h100-nvl:
    {gres_type: h100, count: 4, gpus: 2, cores: 166, ram: 1536GB,
     charges: {gpu: 40, core: 1.4, gb: 0.2}}
  pro6000: {gres_type: rtx6000, count: 4, gpus: 2, cores: 166, ram: 768GB}

# The site chooses the partition. The debug QoS has 2 h; another page says 15 min.
routes:
  gpu:
    max_nodes: 10
    max_time: 14d             # (inferred) from a user's 14 GPU-days, as is the gpu limit below
    max_total_time: {gpu: 14d, node: 21d}
  debug: &debug {qos: debug, max_nodes: 2, max_time: 2h, max_submit: 1, on_request: true}

cpu_routes:
  default: &cpu
    {max_nodes: 10, max_cores: 166, max_ram: 1536GB, max_time: 21d, max_total_time: {node: 21d}}
  debug: {<<: *debug, max_cores: 166, max_ram: 1536GB}
  hugemem:
    {<<: *cpu, partition: hugemem, max_nodes: 3, max_cores: 88, max_ram: 6TB, on_request: true}
