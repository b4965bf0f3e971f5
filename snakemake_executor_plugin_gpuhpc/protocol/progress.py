"""Track which members of a group have finished, so that a restart keeps their work."""

import os
from pathlib import Path

from ..debug import ignoring
from .task import Member, Task

# A rule's own step may get a warning before we do, and exit with 0 although it has not finished.
EARLY_WARNING_SECONDS = 3


def _marker(task: Task, member: Member) -> Path:
    return Path(f"{task.done_file}.{Path(member.checkpoint_dir).parent.name}")


def mark_finished(task: Task, member: Member, ended_at: float) -> None:
    with ignoring(OSError):
        _marker(task, member).write_text(str(ended_at))


def unmark_recently_finished(task: Task, warned_at: float) -> None:
    """Count the members that ended just before the warning, or after it, as unfinished."""
    for member in task.members:
        with ignoring(OSError, ValueError):
            if float(_marker(task, member).read_text()) > warned_at - EARLY_WARNING_SECONDS:
                _marker(task, member).unlink()


def unfinished(task: Task) -> list[Member]:
    """Return the members that have to run.

    These are the unfinished ones, those whose output is needed but missing (as a temp() file may
    be), and all that depend on them.
    """
    pipelines = {m.pipeline for m in task.members if not _marker(task, m).exists()}
    if not pipelines:
        return task.members
    while True:
        to_run = [member for member in task.members if member.pipeline in pipelines]
        remade = {path for member in to_run for path in member.outputs}
        unneeded = set(task.scratch).difference(*(member.inputs for member in to_run))
        outdated = {
            member.pipeline
            for member in task.members
            if not remade.isdisjoint(member.inputs)
            or not all(path in unneeded or os.path.lexists(path) for path in member.outputs)
        }
        if outdated <= pipelines:
            return to_run
        pipelines |= outdated


def unmark(task: Task, members: list[Member]) -> None:
    """Count these members as unfinished."""
    for member in members:
        with ignoring(OSError):
            _marker(task, member).unlink(missing_ok=True)
