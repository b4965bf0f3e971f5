"""Undo what an old copy of a job writes when its frozen node wakes up.

Its program runs for a moment before its runner finds that a later copy has started. So the later
copy keeps a spare of its outputs, from which the old one repairs them.
"""

import filecmp
from pathlib import Path

from ..debug import ignoring
from ..protocol import outputs
from ..protocol.job_log import say
from ..protocol.shared_files import file_system_time, refresh
from ..protocol.task import Member, Task
from .ownership import Ownership

_LARGEST_SPARE_BYTES = 4 * 2**30


def keep_spares(task: Task, ownership: Ownership) -> None:
    """Copy the outputs of a job that has succeeded, if an earlier copy of it may yet wake up."""
    for member in task.members:
        folder = ownership.spare_folder(member)
        with ignoring(OSError):
            for number, path in enumerate(_outputs(task, member) if folder.is_dir() else ()):
                if sum(each.lstat().st_size for each in outputs.tree(path)) <= _LARGEST_SPARE_BYTES:
                    outputs.copy(path, folder / "draft")
                    (folder / "draft").rename(folder / str(number))


def undo(task: Task, ownership: Ownership) -> None:
    """Repair or remove the outputs that have changed since this copy woke up, and was stopped."""
    if (awake_seconds := ownership.seconds_awake_as_old_copy()) is None:
        return
    for member in task.members:
        folder = ownership.spare_folder(member)
        woke_at = file_system_time(folder.parent) - awake_seconds
        refresh([folder, *_outputs(task, member)])
        for number, path in enumerate(_outputs(task, member)):
            with ignoring(OSError):
                if any(each.lstat().st_ctime >= woke_at for each in outputs.tree(path)):
                    is_updated = member.written[number] in member.updated
                    _repair(path, folder / str(number), ownership, is_updated=is_updated)


def _repair(path: Path, spare: Path, ownership: Ownership, *, is_updated: bool) -> None:
    if ownership.disturb_owner():
        return
    if is_updated and not spare.exists():
        say(f"this copy may have written to {path}, which no run can make again. Check that file")
    elif not spare.exists():
        outputs.remove(str(path))
        say(f"this copy may have written to {path}, so that is removed. The next run makes it")
    elif not (path.is_file() and filecmp.cmp(path, spare, shallow=False)):
        outputs.copy(spare, path)
        say(f"this copy may have written to {path}, so that is restored as the later copy made it")


def _outputs(task: Task, member: Member) -> list[Path]:
    return [task.workdir / path for path in member.written]
