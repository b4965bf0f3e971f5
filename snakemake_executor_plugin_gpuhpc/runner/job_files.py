"""Make a task's outputs, logs and checkpoints ready for a start, and tidy them after it."""

import os
from contextlib import chdir

from ..debug import ignoring
from ..protocol import outputs, progress, unfinished
from ..protocol.job_log import say
from ..protocol.task import DirectJob, Task, label_of
from . import direct
from .checkpointing import checkpoints
from .notices import Notices


def begin(task: Task, notices: Notices) -> Task:
    """Record the outputs as unfinished, and return the task with its checkpoint folders."""
    to_run = progress.unfinished(task)
    with chdir(task.workdir):
        for member in to_run:
            for message in unfinished.keep_interrupted_updates(member.updated):
                notices.tell(f"{label_of(member.rule, member.wildcards)} {message}")
            unfinished.begin(member.written, member.updated)
        members = [checkpoints.begin(task, member, notices) for member in task.members]
    return task._replace(members=members)


def conclude(task: Task, job: DirectJob, code: int, started_at: float, *, was_warned: bool) -> int:
    """Accept or remove a direct job's outputs, now that it is known whether it was warned."""
    try:
        direct.remove_scripts(job)
        if code and not was_warned:
            direct.clean_up_failure(task, job)
        elif not was_warned:
            direct.accept(task, job, started_at)
    except OSError as error:
        say(f"{error.filename} cannot be written: {error.strerror}")
        return code or 1
    return code


def remove_unfinished_outputs(task: Task) -> None:
    for output in (output for member in progress.unfinished(task) for output in member.outputs):
        with ignoring(OSError):
            outputs.remove(output)


def end(task: Task, *, succeeded: bool) -> None:
    """Undo the updates of unfinished members, and stop recording outputs that are whole or gone."""
    not_done = [] if succeeded else progress.unfinished(task)
    # A direct job has removed all that Snakemake would. A Snakemake may have been killed first.
    is_tidy = bool(task.direct and not task.keep_incomplete)
    with ignoring(OSError), chdir(task.workdir):
        for member in task.members:
            if member in not_done:
                unfinished.undo_updates(member.updated)
            may_be_half = member in not_done and not is_tidy
            unfinished.forget(p for p in member.written if not (may_be_half and os.path.lexists(p)))
        unfinished.remove_folder_if_empty()
