format: 1
name: accre-batch-gpu
description: ACCRE, Vanderbilt University, with all GPUs in batch_gpu
source: github.com/accre/SLURM at 23872f3 (January 2026), basic-examples; the H200 is from users' notes
date: 2026-12-25
cluster_names: [accre]        # (unconfirmed)
evidence: {partitions: [batch_gpu], gres_types: [nvidia_rtx_a6000]}
confidence: Site examples; node sizes are not published, and the H200 type is unconfirmed
notes:
  - If your rules load modules, add the setup line that this file shows in a comment. gpuhpc init accre-batch-gpu --copy gives you a copy.

dialect:
  gpu_flag: gres              # --gres=gpu:TYPE:N; the type is required

# slurm_resources lists your accounts and the GPU types that you may use.
account: {example: my_group}
gpu_account: {pattern: "*_acc", example: my_group_acc}

# GPUs per node, cores and RAM are not published, so they are not checked.
nodes:
  a4000: {gres_type: nvidia_rtx_a4000}
  a6000: {gres_type: nvidia_rtx_a6000}
  h200: {gres_type: nvidia_h200}  # (unconfirmed)

routes:
  batch_gpu: {partition: batch_gpu, max_time: 14d}

cpu_routes:
  batch: {partition: batch, max_time: 14d}

# Rules that load modules need the site's software stack first:
# setup: setup_accre_software_stack
