format: 1
name: kestrel
description: Kestrel, National Renewable Energy Laboratory (NREL, now NLR)
source: >-
  github.com/NREL/HPC, branch gh-pages, at be7dbf5 (July 2025),
  docs/Documentation/Systems/Kestrel/Running and docs/Documentation/Slurm/batch_jobs.md
date: 2026-12-27
evidence: {partitions: [shared, sharedl], gres_types: [h100]}
confidence: >-
  The facts are from the site's documents of July 2025. A later page has higher limits for the
  debug and shared partitions.
notes:
  - The site wants GPU jobs submitted from login node kl5 or kl6, and CPU jobs from kl1 to kl3.
  - On GPU nodes and shared CPU nodes, a rule that asks for no memory gets 1 GB for each core.
  - A CPU job goes to a shared partition if it fits on one node there, or else gets whole nodes.
  - The prices are for the normal QoS. The QoS high doubles them, and standby is free.
  - A time is required, so a rule without a runtime gets 2 hours.

dialect:
  gpu_flag: gpus
  untyped_allowed: true
  nodes_required: true

account: {example: csc000}    # a project's handle
charges: {unit: AU, combine: max}

# These are the largest sizes. 108 nodes have 360000M, 24 have 720000M, and all those have 3.4 TB of
# disk. --mem or --tmp selects larger nodes, but --tmp reserves nothing.
nodes:
  h100:
    gres_type: h100
    count: 156
    gpus: 4
    cores: 128
    ram: 1440000M
    # gb is for the smallest nodes, and is (inferred) for the others.
    charges: {gpu: 1/4, core: 1/128, gb: 1024/360000, max_per_node: 1, factor: 100}
    scratch: {option: "--tmp={mb}", path: /tmp/scratch/$SLURM_JOB_ID, max_size: 13000000M}

# The site picks the partition from a job's time and size, so most routes name none.
# This profile chose each default_time.
routes:
  gpu: {max_time: 2d, default_time: 2h}
  gpu-long: {max_nodes: 39, max_time: 10d, default_time: 2h}
  debug:                      # the cores and RAM are limits on all of a job's nodes together
    {partition: debug, on_request: true, max_gpus: 2, max_nodes: 2, max_cores: 64, max_ram: 180GB,
     max_time: 1h, default_time: 1h, max_submit: 1}

# For nvme or hbw, give the rule a slurm_partition.
cpu_routes:
  shared: &shared             # this profile chose max_nodes
    {partition: shared, max_nodes: 1, max_cores: 104, max_ram: 246064M, max_time: 2d,
     default_time: 2h, charges: {core: 1/104, gb: 1024/246064, factor: 10}}
  sharedl: {<<: *shared, partition: sharedl, max_time: 10d}
  standard: &whole            # whole_nodes is (inferred) from the charges
    {whole_nodes: true, max_nodes: 1050, max_cores: 104, max_ram: 246064M, max_time: 2d,
     default_time: 2h, charges: {node: 10}}
  long: {<<: *whole, max_nodes: 215, max_time: 10d}
  medmem: {<<: *whole, max_nodes: 32, max_ram: 984256M, max_time: 10d}
  bigmem: {<<: *whole, max_nodes: 4, max_ram: 2TB}
  bigmeml: {<<: *whole, max_nodes: 2, max_ram: 2TB, max_time: 10d}
  debug:
    {<<: *whole, partition: debug, on_request: true, max_nodes: 2, max_time: 1h, default_time: 1h,
     max_submit: 1}
