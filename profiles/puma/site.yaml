format: 1
name: puma
description: Puma, University of Arizona
source: >-
  github.com/UA-ResearchComputing-HPC/hpc-documentation at 2395e3f (August 2026),
  docs/running_jobs (batch_directives, job_limits) and docs/resources (compute_resources,
  allocations)
date: 2026-12-27
evidence: {partitions: [windfall, gpu_windfall]}
confidence: >-
  The facts are from the site's documents, which disagree about the size of the MIG slices.
notes:
  - Each core brings 5 GB, so a rule that needs more memory gets more cores, and pays for them.
  - A group may use 4 GPUs at a time. With preemptible=True, jobs go to windfall, which is free.
  - Windfall jobs must have no account, so give yours with --gpuhpc-account and not slurm_account.
  - A time is required, so a rule without a runtime gets 2 hours.

dialect:
  gpu_flag: gres              # with a type, or the job may get a MIG slice
  memory_flag: none           # the site wants cores or memory, but not both
  nodes_required: true

account: {example: mygroup}   # the PI's group
max_submit: 1000
scratch: {path: /tmp}
charges: {unit: CPU hours, core: 1}  # GPUs add nothing

nodes:
  v100s: {gres_type: volta, count: 14, gpus: 4, cores: 94, ram: 470GB}  # the count is (inferred)
  a100_3g.40gb: {gres_type: nvidia_a100_80gb_pcie_3g.40gb, count: 1, gpus: 8, cores: 94, ram: 470GB}

# This profile chose default_time. The high-priority partitions are for groups that bought nodes,
# and a rule that names one must also set qos="user_qos_GROUP".
routes:
  gpu_standard:
    <<: &usual {max_time: 10d, default_time: 2h, max_cores: 94, ram_per_core: 5GB}
    partition: gpu_standard
    max_gpus: 4               # for a whole group
  gpu_windfall:
    <<: *usual
    partition: gpu_windfall
    preemptible: true
    charges: {factor: 0}
    account_rule: &no_account {required: false, pattern: no-account}  # none fits, so none is sent
  gpu_high_priority:
    {<<: *usual, partition: gpu_high_priority, on_request: true,
     charges: {unit: high-priority CPU hours}}

cpu_routes:
  standard: {<<: *usual, partition: standard}
  high-memory:
    <<: *usual
    partition: standard
    min_ram: 470GB            # the site asks that smaller jobs use the standard nodes
    ram_per_core: 32GB
    dialect: {constraint: hi_mem, memory_flag: mem-per-cpu}
  windfall:
    {<<: *usual, partition: windfall, preemptible: true, account_rule: *no_account,
     charges: {factor: 0}}
  high_priority:
    {<<: *usual, partition: high_priority, on_request: true,
     charges: {unit: high-priority CPU hours}}
