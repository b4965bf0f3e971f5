"""Share an allocation's cores among the members of a group, so that each keeps to its part."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ...protocol.task import Member, Task


class CorePool:
    def __init__(self, task: Task, variables: Mapping[str, str]) -> None:
        self._all = os.sched_getaffinity(0)
        # If Slurm has not confined the job, nothing says which of the node's cores are its own.
        is_confined = str(len(self._all)) == variables.get("SLURM_CPUS_ON_NODE")
        is_shared = len(task.members) > 1 and not task.one_at_a_time
        self._free = sorted(self._all) if is_confined and is_shared else []
        self._lock = threading.Lock()

    @contextmanager
    def lend(self, member: Member) -> Iterator[None]:
        """Confine the calling thread, and the processes that it starts, to cores of its own."""
        count = int(round(member.core_share * len(self._all), 6))
        with self._lock:
            own = self._free[:count] if count <= len(self._free) else []
            del self._free[: len(own)]
        if own:
            os.sched_setaffinity(0, own)
        try:
            yield
        finally:
            if own:
                os.sched_setaffinity(0, self._all)
            with self._lock:
                self._free = sorted(self._free + own)
