format: 1
name: engaging
description: Engaging, Massachusetts Institute of Technology (MIT ORCD)
source: >-
  github.com/mit-orcd/orcd-docs at 47f07a2 (August 2026), the pages overview, requesting-resources
  and available-resources under running-jobs (August 2025 to January 2026)
date: 2026-12-27
cluster_names: [eofe7]        # from users' notes
evidence: {partitions: [mit_normal, mit_normal_gpu]}
confidence: >-
  The site's documents give the free level's limits. The A100's GRES type is inferred, and models
  with no documented type are left out.
notes:
  - >-
    A GPU job of over 6 hours or with over 2 GPUs goes to mit_preemptable, where it can be
    preempted. So does a CPU job of over 12 hours.
  - A rule gets an L40S unless it needs more than that or names another model.
  - >-
    The limits are those of the free level. For a paid level, extend this profile with a route
    that has your QoS, account and limits.

dialect:
  gpu_flag: gpus              # always with a type, because the site reads no type as l40s

max_submit: 500

# Where a model's nodes vary, the class has the most GPUs, cores and RAM. The site asks that jobs
# keep to each GPU's share of the cores.
nodes:
  l40s: {gres_type: l40s, count: 53, gpus: 4, cores: 64, ram: 998GB, max_cores_per_gpu: 16}
  h200: {gres_type: h200, count: 13, gpus: 8, cores: 120, ram: 2006GB, max_cores_per_gpu: 15}
  h100: {gres_type: h100, count: 23, gpus: 8, cores: 120, ram: 2006GB}
  a100-80gb:                  # its type is (inferred)
    {gres_type: a100, count: 51, gpus: 8, cores: 128, ram: 2007GB}

# The limits on GPUs and cores are for each user (inferred). The L40S comes first, because the
# site keeps its H200s for jobs that need them.
routes:
  normal-l40s: &normal
    {partition: mit_normal_gpu, nodes: [l40s], max_time: 6h, max_gpus: 2, max_cores: 32}
  normal-h200: {<<: *normal, nodes: [h200]}
  preemptable-l40s: &preemptable
    {partition: mit_preemptable, nodes: [l40s], preemptible: true, max_time: 48h, max_gpus: 4}
  preemptable-large: {<<: *preemptable, nodes: [a100-80gb, h100, h200]}

cpu_routes:
  normal: {partition: mit_normal, max_time: 12h, max_cores: 96, max_ram: 1510GB}
  preemptable:
    {partition: mit_preemptable, preemptible: true, max_time: 48h, max_cores: 192, max_ram: 2006GB}
  quicktest:
    {partition: mit_quicktest, on_request: true, max_time: 15m, max_cores: 48, max_ram: 1502GB}
