"""Pure: resources -> Request -> Placement or reasons -> sbatch options."""
