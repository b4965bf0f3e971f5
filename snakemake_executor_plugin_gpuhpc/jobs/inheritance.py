"""What earlier controllers left behind, and which of it a new job may take over."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable

from ..errors import GpuhpcError
from .journal import Entry, read_controllers, read_open_entries, unsettled
from .lifecycle import close, hear
from .notices import read_notices, task_name
from .record import CLOSED, IN_SLURM, Phase, Record
from .workspace import Workspace


def is_same_work(old: Record, new: Record) -> bool:
    if old.phase == Phase.STOPPING and old.after_stop == Phase.CANCELLED:
        return False
    if new.members.items() < old.members.items():
        return True  # what is left of a group whose first members have finished
    # A later attempt may rightly have asked for other resources than the first does.
    is_same_request = old.attempt != new.attempt or old.request_digest == new.request_digest
    return old.members == new.members and is_same_request


def catch_up(workspace: Workspace, records: Collection[Record]) -> None:
    """Take in what the jobs have said, without consuming it."""
    by_task = {task_name(record): record for record in records if record.phase in IN_SLURM}
    for task, notices in read_notices(workspace, by_task).items():
        for _, notice in notices:
            hear(by_task[task], notice, notice.time)


class Inheritance:
    def __init__(self, workspace: Workspace, needed: Iterable[str]) -> None:
        """`needed` names the Snakemake jobs of this run, to which its lock gives it the right."""
        self.controllers = read_controllers(workspace)
        self._entries = read_open_entries(self.controllers)
        self._needed = set(needed if self._entries else ())
        self._taken: set[str] = set()
        self._by_member: defaultdict[str, list[Record]] = defaultdict(list)
        self._alive = {c.path for c in unsettled(self.controllers) if c.is_alive()}
        for entry in self._entries:
            if self._is_needed(entry) and entry.controller.is_local and not self._is_orphan(entry):
                raise GpuhpcError(
                    f"{entry.record.label} is still being run by Snakemake, {entry.controller}. "
                    "Let that finish, or end it with kill -9 and run this again to take over."
                )
            for member in entry.record.members:
                self._by_member[member].append(entry.record)
        catch_up(workspace, [e.record for e in self._entries if self._is_ours(e)])

    def in_use(self) -> set[str]:
        """The tokens and logs that pruning must spare."""
        records = [entry.record for entry in self._entries]
        return {r.log for r in records} | {s.token for r in records for s in r.submissions}

    def claim(self, new: Record) -> list[Record]:
        """The old records that share a member with this one."""
        old = {r.id: r for member in new.members for r in self._by_member.pop(member, ())}
        self._taken.update(old)
        return list(old.values())

    def settle(self) -> list[Record]:
        """Close and return the records that this run does not need and that are not in Slurm."""
        over = [
            entry.record
            for entry in self._entries
            if self._is_orphan(entry) and not self._is_needed(entry)
            if entry.record.phase not in IN_SLURM
        ]
        for record in over:
            if record.phase not in CLOSED:
                close(record, Phase.CANCELLED, time.time(), "was no longer needed")
        return over

    def unclaimed(self, *, needed: bool | None = None) -> list[Record]:
        return [
            entry.record
            for entry in self._entries
            if entry.record.id not in self._taken and entry.record.phase in IN_SLURM
            if self._is_ours(entry) and needed in (None, self._is_needed(entry))
        ]

    def settled_files(self) -> list[str]:
        """Earlier journals that hold no open job that this run has not taken over."""
        holding = {
            entry.controller.path
            for entry in self._entries
            if entry.record.id not in self._taken
            and (entry.record.phase not in CLOSED or self._is_needed(entry))
        }
        busy = holding | self._alive
        return [each.path.name for each in unsettled(self.controllers) if each.path not in busy]

    def _is_needed(self, entry: Entry) -> bool:
        return any(member in self._needed for member in entry.record.members)

    def _is_orphan(self, entry: Entry) -> bool:
        return entry.controller.path not in self._alive

    def _is_ours(self, entry: Entry) -> bool:
        return self._is_orphan(entry) or self._is_needed(entry)
