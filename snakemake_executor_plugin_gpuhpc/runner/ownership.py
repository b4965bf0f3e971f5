"""Keep an old copy of a job away from files that a later copy has taken over.

Slurm restarts a job whose node no longer responds, but that node may still be running the job. So
each copy writes its name into an owner file, and stops as soon as it finds another name there.
"""

import math
import os
import shutil
import time
from pathlib import Path

from ..debug import ignoring
from ..protocol.owners import HAS_ENDED, IS_WARNED, owner_file, read_owner, write_owner
from ..protocol.shared_files import refresh
from ..protocol.task import Member, Task
from ..protocol.workspace import Workspace

_SECONDS_BETWEEN_CHECKS, _LONGEST_POLL_SECONDS = 5, 2.5  # a check waits for the runner's next poll
CHECK_SECONDS = _SECONDS_BETWEEN_CHECKS + _LONGEST_POLL_SECONDS


class SupersededError(Exception):
    """A later copy of the job owns the outputs now."""


class Ownership:
    def __init__(self, task: Task, restart: int) -> None:
        self._task = task
        self._job, self._restart = f"{task.path.parent.name}.{task.path.stem}", restart
        self._name = f"{self._job}.{restart}"
        self._workspace = Workspace.of_submission(task.path.parent)
        self._files = [owner_file(self._workspace, member) for member in task.members]
        self._last_check = self._owned_at = self._lost_at = -math.inf

    def take(self) -> float:
        """Become the owner, and return the seconds that an earlier copy may need to notice it."""
        earlier = set(map(read_owner, self._files))
        for name in earlier:
            job, _, restart = name.partition(" ")[0].rpartition(".")
            if job == self._job and restart.isdecimal() and int(restart) > self._restart:
                raise SupersededError  # this copy was delayed, and a later one started first
        with ignoring(OSError):
            self._workspace.owners.mkdir(exist_ok=True)
        self._write(self._name)
        self._owned_at = time.time()
        # Slurm can reach the node of a copy that it has warned, and has killed that copy.
        may_wake = any(name and " " not in name for name in earlier)
        for folder in map(self.spare_folder, self._task.members):
            with ignoring(OSError):
                folder.with_suffix(".disturbed").unlink(missing_ok=True)
                if may_wake or folder.exists():
                    shutil.rmtree(folder, ignore_errors=True)
                    folder.mkdir(mode=0o700)
        may_be_running = any(name and not name.endswith(HAS_ENDED) for name in earlier)
        return CHECK_SECONDS + 1 if may_be_running else 0

    def check(self) -> None:
        """Raise SupersededError if a later copy has started. A missing file is no sign of one."""
        self._last_check = time.monotonic()
        if not set(map(read_owner, self._files)) <= {"", self._name, self._name + IS_WARNED}:
            self._lost_at = time.time()
            raise SupersededError
        self._owned_at = time.time()  # the monotonic clock stops while a machine is suspended

    def check_if_due(self) -> None:
        since = max(time.monotonic() - self._last_check, time.time() - self._owned_at)
        if since >= _SECONDS_BETWEEN_CHECKS:
            self.check()

    def note_warning(self) -> None:
        self._write(self._name + IS_WARNED)

    def release(self) -> None:
        """Record that this copy has ended, so that the next one need not wait for it."""
        with ignoring(SupersededError):
            self.check()
            self._write(self._name + HAS_ENDED)

    def seconds_awake_as_old_copy(self) -> float | None:
        """Return how long ago this copy woke up, or None if the later copy has waited for it."""
        was_frozen = self._lost_at - self._owned_at > CHECK_SECONDS
        return time.time() - self._lost_at + _LONGEST_POLL_SECONDS if was_frozen else None

    def disturb_owner(self) -> bool:
        """Tell the later copy not to trust its outputs. Return False if it has ended already."""
        for file in self._files:
            file.with_suffix(".disturbed").touch()
        return not all(read_owner(file).endswith(HAS_ENDED) for file in self._files)

    def was_disturbed(self) -> bool:
        flags = [file.with_suffix(".disturbed") for file in self._files]
        refresh(flags)
        return any(map(os.path.exists, flags))

    def spare_folder(self, member: Member) -> Path:
        """Return the folder for `late_writes`. It exists only if an earlier copy may wake up."""
        return owner_file(self._workspace, member).with_suffix(".spare")

    def record_shadow_folder(self, member: Member, folder: str) -> None:
        """Record a shadow folder, so that it can be removed if Snakemake is killed."""
        path = owner_file(self._workspace, member).with_suffix(".shadow")
        with ignoring(OSError), path.open("ab") as file:
            file.write(os.fsencode(os.path.abspath(folder)) + b"\0")

    def clear_shadow_folders(self, *, remove: bool) -> None:
        """Clear the list of shadow folders. With `remove`, delete the folders as well."""
        for path in (file.with_suffix(".shadow") for file in self._files):
            with ignoring(OSError):
                for folder in path.read_bytes().split(b"\0")[:-1]:
                    if remove and not self._task.keep_incomplete:
                        shutil.rmtree(os.fsdecode(folder), ignore_errors=True)
                path.unlink()

    def _write(self, text: str) -> None:
        for file in self._files:
            write_owner(file, text)
