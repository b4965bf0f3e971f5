"""Choose which ready jobs Snakemake may start.

While Slurm has plenty to start, the free slots of --jobs are filled in batches.
"""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..snakemake_internals.scheduler import fail_if_jobs_were_given_up, merge_wake_ups, wake_up

_LONG_QUEUE = 50  # jobs
_QUEUED_FOR_EACH_FREE_SLOT = 4
_LONGEST_WAIT_SECONDS = 30  # the queued jobs may be stuck, and the others able to run


class ReadyJobs:
    def __init__(self, count_queued: Callable[[], int], first: Sequence[set[Any]] = ()) -> None:
        """Each set of jobs in `first` is started before the next, and before all other jobs."""
        self._first = list(filter(None, first))
        self._last_offer: list[Any] = []
        self._count_queued = count_queued
        self._waiting_until: float | None = None

    def offer(self, scheduler: Any) -> list[Any]:
        """Return the jobs that Snakemake may choose from now."""
        merge_wake_ups(scheduler)
        ready = scheduler.workflow.dag.ready_jobs
        if not ready:
            fail_if_jobs_were_given_up(scheduler)
        while self._first:
            if offer := [job for job in ready if job in self._first[0]]:
                if offer != self._last_offer:
                    wake_up(scheduler)  # another round, for the other jobs
                self._last_offer = offer
                return offer
            del self._first[0]
        if self._should_wait(scheduler, len(ready)):
            return []
        self._waiting_until = None
        return list(ready)

    def _should_wait(self, scheduler: Any, ready: int) -> bool:
        free = scheduler.resources["_nodes"]
        is_limited = ready > free and scheduler.running
        if not is_limited or self._count_queued() < max(
            _LONG_QUEUE, free * _QUEUED_FOR_EACH_FREE_SLOT
        ):
            return False
        if self._waiting_until is None:
            self._waiting_until = time.monotonic() + _LONGEST_WAIT_SECONDS
            timer = threading.Timer(_LONGEST_WAIT_SECONDS, wake_up, [scheduler])
            timer.daemon = True
            timer.start()
        return time.monotonic() < self._waiting_until
