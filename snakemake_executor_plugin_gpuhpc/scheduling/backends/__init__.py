"""What runs the allocations. The rest of the login side knows only `Backend`."""

from .base import Backend
from .slurm import SlurmBackend

__all__ = ["Backend", "open_backend"]


def open_backend(timeout: float, interval: float = 60) -> Backend:
    """Choose the back end. It waits `timeout` for an answer, and is polled at this `interval`."""
    return SlurmBackend(timeout, interval)
