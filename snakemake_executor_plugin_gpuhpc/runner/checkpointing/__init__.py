"""Choose a job's checkpoint folder, watch its saves, and keep its last whole one."""
