"""Which members of a group have finished, so that a restart neither removes nor repeats them."""

import contextlib
import os
import time
from pathlib import Path

from .task import Member, Task

# A rule's own step may hear a warning first and exit 0, so an end this close to one is not trusted.
_DOUBTFUL_SECONDS = 3


def _marker(task: Task, member: Member) -> Path:
    return Path(f"{task.done_file}.{Path(member.checkpoint_dir).name}")


def mark_finished(task: Task, member: Member) -> None:
    if task.members[1:]:
        with contextlib.suppress(OSError):
            _marker(task, member).write_text(str(time.time()))


def doubt_latest(task: Task, warned: float) -> None:
    for member in task.members:
        with contextlib.suppress(OSError, ValueError):
            if float(_marker(task, member).read_text()) > warned - _DOUBTFUL_SECONDS:
                _marker(task, member).unlink()


def unfinished(task: Task) -> list[Member]:
    """All of them if a finished member's output has gone, as a temporary one may."""
    open_pipelines = {m.pipeline for m in task.members if not _marker(task, m).exists()}
    finished = [member for member in task.members if member.pipeline not in open_pipelines]
    if not open_pipelines or not all(os.path.lexists(f) for m in finished for f in m.outputs):
        return task.members
    return [member for member in task.members if member.pipeline in open_pipelines]


def forget(task: Task, members: list[Member]) -> None:
    for member in members:
        with contextlib.suppress(OSError):
            _marker(task, member).unlink()
