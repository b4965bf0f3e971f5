"""Lend the members of a group their shares, so that no two use the same GPU or core."""

import os
import shutil
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from ...protocol.task import Member, Task
from .division import Part, confined_cores, share_of
from .share import Share


class Pool:
    def __init__(self, task: Task, to_run: list[Member]) -> None:
        self._task, self._to_run = task, to_run
        self._variables = dict(os.environ)
        self._all_cores = confined_cores(os.environ)
        self._free_cores = list(self._all_cores)
        # A member that runs alone takes the only GPU slot, and with it all that it needs.
        self._free_gpus = list(range(1 if task.one_at_a_time else task.gpus))
        self._held: dict[str, list[int]] = {}  # by pipeline
        self._unfinished = Counter(member.pipeline for member in to_run)
        self._changed = threading.Condition()

    @contextmanager
    def lend(self, member: Member) -> Iterator[Share]:
        """Wait for the member's GPUs, and confine the calling thread to its cores."""
        with self._gpus(member) as gpus, self._cores(member) as cores:
            cpus = max(1, int(round(member.core_share * self._task.cores, 6)))
            number, size = self._task.members.index(member), (member.tasks, member.nodes)
            part = Part(number, cpus, cores, gpus, member.mem_mib, *size)
            share = share_of(part, self._task, self._task.gpus, self._variables)
            try:
                yield share
            finally:
                shutil.rmtree(share.tmpdir, ignore_errors=True)

    @contextmanager
    def _gpus(self, member: Member) -> Iterator[list[int]]:
        # A pipeline takes all its GPUs at once, or two half-started ones could block each other.
        together = [each for each in self._to_run if each.pipeline == member.pipeline]
        is_alone, held = self._task.one_at_a_time, self._held
        need = 1 if is_alone else min(self._task.gpus, sum(each.gpus for each in together))
        with self._changed:
            self._changed.wait_for(lambda: member.pipeline in held or len(self._free_gpus) >= need)
            if member.pipeline not in held:
                held[member.pipeline] = self._free_gpus[:need]
                del self._free_gpus[:need]
                self._changed.notify_all()
            first = sum(each.gpus for each in together[: together.index(member)])
            gpus = list(range(self._task.gpus)) if is_alone else held[member.pipeline]
        try:
            yield gpus[first : first + member.gpus]
        finally:
            with self._changed:
                self._unfinished[member.pipeline] -= 1
                if not self._unfinished[member.pipeline]:
                    self._free_gpus = sorted(self._free_gpus + held.pop(member.pipeline))
                    self._changed.notify_all()

    @contextmanager
    def _cores(self, member: Member) -> Iterator[list[int]]:
        count = int(round(member.core_share * len(self._all_cores), 6))
        with self._changed:
            has_room = count <= len(self._free_cores) and not self._task.one_at_a_time
            own = self._free_cores[:count] if has_room else []
            del self._free_cores[: len(own)]
        if own:
            os.sched_setaffinity(0, own)
        try:
            yield own
        finally:
            if own:
                os.sched_setaffinity(0, self._all_cores)
            with self._changed:
                self._free_cores = sorted(self._free_cores + own)
