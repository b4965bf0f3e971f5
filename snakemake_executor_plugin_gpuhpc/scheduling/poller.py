"""Ask Slurm about many allocations at once: at most one sacct and one squeue for each cluster."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from .. import clock
from ..errors import BackendError
from ..grouping import group_by
from ..protocol.workspace import TOKEN
from ..slurm.sacct import SacctRow
from ..slurm.squeue import QueueRow
from ..state.lifecycle import SlurmStatus, needs_quick_poll
from ..state.record import AllocationKey, Record
from .backends import Backend

_LONGEST_PAUSE_IN_POLLS = 10  # after sacct has failed
# sacct can miss an end and say RUNNING for ever, and it has no pending reasons.
_POLLS_BETWEEN_SQUEUES = 5


class JobQuery(NamedTuple):
    """An allocation as it was when the poll began."""

    key: AllocationKey
    job_id: str | None
    cluster: str | None
    needs_queue: bool
    has_reason: bool

    @classmethod
    def about(cls, record: Record) -> "JobQuery":
        job = record.allocation
        return cls(job.key, job.job_id, job.cluster, needs_quick_poll(record), bool(job.reason))

    @property
    def token(self) -> str:
        return self.key[0]

    def is_answered_by(self, history: Sequence[SacctRow] | None) -> bool:
        """Tell whether sacct's rows are enough, without squeue."""
        state = history[-1].state if history else ""
        is_explained = state == "PENDING" and self.has_reason
        return not self.needs_queue and (state in ("RUNNING", "COMPLETED") or is_explained)


def by_allocation(rows: Iterable[QueueRow]) -> dict[AllocationKey, QueueRow]:
    tokens_in = cache(TOKEN.findall)
    return {(token, array_index(row)): row for row in rows for token in tokens_in(row.label)}


def array_index(row: QueueRow) -> int | None:
    index = row.job_id.partition("_")[2]
    return int(index) if index else None


@dataclass
class Poller:
    backend: Backend
    on_error: Callable[[BackendError], None]  # for sacct or squeue, once until it has worked again
    use_sacct: bool
    interval: float
    queue: Callable[[str | None], list[QueueRow]] | None = None  # if not the back end's own
    checks_limits: bool = False
    _sacct_pause: float = 0.0
    _sacct_paused_until: float = -math.inf
    _last_squeue: float = -math.inf
    _failing: set[str] = field(default_factory=set)

    def poll(self, queries: Iterable[JobQuery]) -> dict[JobQuery, SlurmStatus]:
        since_squeue = clock.monotonic() - self._last_squeue
        is_queue_due = since_squeue > _POLLS_BETWEEN_SQUEUES * self.interval
        statuses: dict[JobQuery, SlurmStatus] = {}
        for cluster, on_cluster in group_by(dict.fromkeys(queries), lambda q: q.cluster).items():
            statuses |= self._poll_cluster(cluster, on_cluster, is_queue_due)
        return statuses

    def _poll_cluster(
        self, cluster: str | None, queries: list[JobQuery], is_queue_due: bool
    ) -> dict[JobQuery, SlurmStatus]:
        rows = self._sacct(cluster, [q.job_id for q in queries if q.job_id])
        histories = {
            q: [row for row in rows.get(q.job_id or "", ()) if q.token in row.label]
            for q in queries
            if rows is not None
        }
        is_enough = not is_queue_due and all(q.is_answered_by(histories.get(q)) for q in queries)
        queue = None if is_enough else self._squeue(cluster)
        ours = by_allocation(queue or ())
        found = {q: row for q in queries if (row := ours.get(q.key))}
        suspects = found.values() if self.checks_limits else ()
        causes = self.backend.why_never_starts(cluster, suspects)
        never = {q: causes.get(row.job_id, "") for q, row in found.items()}
        return {
            q: SlurmStatus(histories.get(q), queue is not None, found.get(q), never.get(q, ""))
            for q in queries
        }

    def _sacct(self, cluster: str | None, job_ids: list[str]) -> dict[str, list[SacctRow]] | None:
        if not (self.use_sacct and job_ids) or clock.monotonic() < self._sacct_paused_until:
            return None
        try:
            history = self.backend.history(cluster, job_ids)
        except BackendError as error:
            longest = _LONGEST_PAUSE_IN_POLLS * self.interval
            self._sacct_pause = min(longest, max(self.interval, 2 * self._sacct_pause))
            self._sacct_paused_until = clock.monotonic() + self._sacct_pause
            self._report("sacct", error)
            return None
        self._sacct_pause = 0.0
        self._failing.discard("sacct")
        return history

    def _squeue(self, cluster: str | None) -> list[QueueRow] | None:
        try:
            queue = (self.queue or self.backend.queue)(cluster)
        except BackendError as error:
            self._report("squeue", error)
            return None
        self._last_squeue = clock.monotonic()
        self._failing.discard("squeue")
        return queue

    def _report(self, command: str, error: BackendError) -> None:
        # The end of the run cuts off a query that is under way, which is not Slurm's fault.
        if command not in self._failing and not self.backend.is_stopped:
            self._failing.add(command)
            self.on_error(error)
