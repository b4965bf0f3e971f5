"""Find the jobs that wait in vain, in the queue or at a submit cap, with few questions to Slurm."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from functools import cache

from ... import clock
from ...debug import ignoring
from ...slurm.commands import Commands, SlurmError
from ...slurm.squeue import Demand, QueueRow, query_demands, query_queue
from ...slurm.states import ENDED, is_permanent_reason
from .limits import Limits, demand_of, may_be_for_good

_INTERVALS_BETWEEN_LOOKS = 10
_CAP = re.compile(r"\w*(?:Max|Grp)Submit\w*")
_CAP_ON_OWN_JOBS = re.compile("AssocMaxSubmit|PerUser")


class DeadEnds:
    def __init__(self, commands: Commands, interval: float) -> None:
        self._commands = commands
        self._pause = _INTERVALS_BETWEEN_LOOKS * interval
        self._queue_looks: dict[str | None, tuple[float, dict[tuple[str, str], str]]] = {}
        self._cap_looks: dict[tuple[str | None, Demand, bool], tuple[float, str]] = {}

    def why_never_starts(self, cluster: str | None, rows: Iterable[QueueRow]) -> dict[str, str]:
        """Return, by job id, the limit that keeps each such job from ever starting."""
        suspects = {(row.job_id, row.reason) for row in rows if _is_suspect(row)}
        when, causes = self._queue_looks.get(cluster, (-math.inf, {}))
        if suspects and clock.monotonic() - when > self._pause:
            causes = {}
            why_never = cache(Limits(self._commands, cluster).why_never)
            with ignoring(SlurmError):
                for job_id, job in query_demands(self._commands, cluster).items():
                    if (job_id, job.reason) in suspects:
                        causes[job_id, job.reason] = why_never(job)
            self._queue_looks[cluster] = (clock.monotonic(), causes)
        return {key[0]: causes[key] for key in suspects & causes.keys()}

    def why_never_accepted(
        self, cluster: str | None, options: Sequence[str], error: str, jobs: int
    ) -> str:
        """Say why the cap in sbatch's error will never make room, or return nothing.

        It says so only at the second refusal in a row, since a job may have ended just after one.
        """
        job = demand_of(options, "".join(_CAP.findall(error)[:1]))
        key = (cluster, job, jobs == 1)
        when, earlier = self._cap_looks.get(key, (-math.inf, ""))
        if not earlier and clock.monotonic() - when < self._pause:
            return ""
        cause = ""
        with ignoring(SlurmError):
            limits = Limits(self._commands, cluster)
            cause = limits.why_never(limits.with_defaults(job))
        with ignoring(SlurmError):  # a submit filter may have changed the job's account or QoS
            is_own = not cause and jobs == 1 and _CAP_ON_OWN_JOBS.search(job.reason)
            if is_own and not self._has_jobs_that_will_end(cluster):
                cause = "you have no job whose end would make room"
        self._cap_looks[key] = (clock.monotonic(), cause)
        return earlier and cause

    def forget_refusals(self) -> None:
        """Note that sbatch has accepted a job, so that no refusal before it counts."""
        self._cap_looks = {key: look for key, look in self._cap_looks.items() if not look[1]}

    def _has_jobs_that_will_end(self, cluster: str | None) -> bool:
        live = [row for row in query_queue(self._commands, cluster) if row.state not in ENDED]
        # The jobs in which Snakemakes run, and those that wait to take over, outlast the wait.
        own = {row.name for row in live if row.job_id == os.environ.get("SLURM_JOB_ID")}
        return any(row.name not in own and not row.name.startswith("gpuhpc-run.") for row in live)


def _is_suspect(row: QueueRow) -> bool:
    is_plain = is_permanent_reason(row.reason) and "," not in row.partition
    return row.state == "PENDING" and may_be_for_good(row.reason) and not is_plain
