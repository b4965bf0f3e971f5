"""What runs inside a Slurm job. It starts on billed time, so it imports little."""
