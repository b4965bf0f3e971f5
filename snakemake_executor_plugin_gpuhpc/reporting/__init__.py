"""What a workflow's jobs are doing and what they used, from the journal and from Slurm."""
