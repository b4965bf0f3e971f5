"""Notice that a job must stop, and warn the processes that have something to save."""
