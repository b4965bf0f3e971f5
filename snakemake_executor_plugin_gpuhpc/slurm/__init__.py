"""The code that runs Slurm commands: a builder and a parser for each."""
