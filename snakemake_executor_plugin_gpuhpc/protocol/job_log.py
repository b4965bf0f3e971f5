"""A job's log, to which the runner adds its own lines."""

from ..debug import ignoring


def say(message: str) -> None:
    """Write a line to the job's log."""
    with ignoring(OSError):
        print(f"gpuhpc: {message}", flush=True)
