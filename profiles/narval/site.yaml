format: 1
name: narval
description: Narval, Digital Research Alliance of Canada, at ETS Montreal
source: >-
  docs.alliancecan.ca as mirrored in github.com/CARTE-Toronto/alliance-docs-mcp at 9e5fea9 (May
  2026), the pages Narval, Using_GPUs_with_Slurm, Multi-Instance_GPU, Running_jobs and
  Allocations_and_compute_scheduling
date: 2026-12-27
evidence: {gres_types: [a100, a100_1g.5gb, a100_2g.10gb, a100_3g.20gb]}
confidence: The source is a third party's copy of the wiki. It does not count the MIG slices.
notes:
  - A rule without a runtime gets 3 hours. The site wants jobs, except tests, to last an hour.
  - A rule without mem gets only 256 MB for each core.
  - >-
    The site recommends at most 12 cores and 124 GB for each A100. A job can have one MIG slice
    instead, as with gpu_model="a100_3g.20gb".
  - The compute nodes have no internet access, so download what you need in local rules.

dialect:
  gpu_flag: gpus-per-node     # always with a type; without one, a job may get a MIG slice

# Needed only if you have several. Give it without _cpu or _gpu, which the site adds.
account: {required: false, example: def-someuser}

max_submit: 1000
min_poll_interval: 60s        # this profile's choice; the site objects to a poll every few seconds
scratch: {path: $SLURM_TMPDIR}

# Charges lower your group's priority; they are not a budget. An RGU is a reference GPU unit.
charges: {unit: RGU-hours, core: 1/3, gb: 1/31.1, combine: max}

nodes:
  a100-sxm4:                  # the count includes the nodes that are split into slices
    {gres_type: a100, count: 159, gpus: 4, gpu_mem: 40GB, cores: 48, ram: 510000MB, charges: {gpu: 4}}
  a100_1g.5gb: {gres_type: a100_1g.5gb, cores: 48, ram: 510000MB, charges: {gpu: 0.57}}
  a100_2g.10gb: {gres_type: a100_2g.10gb, cores: 48, ram: 510000MB, charges: {gpu: 1.14}}
  a100_3g.20gb: {gres_type: a100_3g.20gb, cores: 48, ram: 510000MB, charges: {gpu: 2}}
  a100_4g.20gb:               # (unconfirmed): one page says that this size is not offered
    {gres_type: a100_4g.20gb, cores: 48, ram: 510000MB, charges: {gpu: 2.3}}

# Jobs name no partition: the scheduler derives it from the request.
# A time is required. This profile chose 3 hours, the limit of the shortest tier, as the default.
routes:
  gpu: {nodes: [a100-sxm4], max_time: 7d, default_time: 3h}
  mig:
    {nodes: [a100_1g.5gb, a100_2g.10gb, a100_3g.20gb, a100_4g.20gb], max_gpus: 1,
     max_time: 7d, default_time: 3h, dialect: {gpu_flag: gpus}}

cpu_routes:
  cpu:                        # only 36 nodes have more than 256000 MB
    {max_cores: 64, max_ram: 4096000MB, max_time: 7d, default_time: 3h,
     charges: {unit: core-hours, core: 1, gb: 1/4}}  # (inferred) from the rate on most clusters
