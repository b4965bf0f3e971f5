"""Wait for the jobs of this folder that a run can neither follow nor cancel.

These are the jobs of other users, and running jobs whose records were deleted. The run waits with
no lock, so that their owner can still re-attach to them. It then builds its DAG again.
"""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from snakemake.io import is_flagged

from .. import clock
from ..errors import BackendError, GpuhpcError
from ..protocol.stamps import digest
from ..protocol.workspace import Workspace
from ..scheduling import other_users, recovery
from ..scheduling.backends import Backend
from ..scheduling.poller import by_allocation
from ..site.model import Site
from ..slurm.states import ENDED, WAITING
from ..state.journal import Entry
from ..state.record import Record
from ..units import count_of, printable
from .log import list_jobs
from .restart import all_input_keys, all_output_keys, keys_of


class JobsInTheWayError(Exception):
    """The run cannot begin until these jobs have left Slurm."""

    def __init__(self, jobs: "JobsInTheWay") -> None:
        self.jobs = jobs


@dataclass
class JobsInTheWay:
    site: Site
    backend: Backend
    interval: float
    warn: Callable[[str], None]
    lost: list[Record] = field(default_factory=list)  # the user's own
    of_others: list[Entry] = field(default_factory=list)
    lost_of_others: list[Record] = field(default_factory=list)

    @property
    def records(self) -> list[Record]:
        return [*self.lost, *(entry.record for entry in self.of_others), *self.lost_of_others]

    def find(self, dag: Any, waited_for: Collection[str] = ()) -> recovery.Unrecorded:
        """Look for them, and return the user's own jobs that the journal lacks.

        A job that has ended counts until it is in `waited_for`, since the DAG may be older.
        """
        workspace, clusters = Workspace.of(Path.cwd()), self.site.clusters
        queues = recovery.query_queues(self.backend, clusters, self.interval, self.warn)
        found = recovery.find_unrecorded(workspace, queues)
        started = list(filter(recovery.has_started, found.lost))
        recovery.fill_in_outputs(self.backend, started)
        self.lost = [
            r for r in started if recovery.is_working(r) or r.current.name not in waited_for
        ]
        recorded = other_users.recorded_jobs(workspace)
        self.of_others = _colliding(
            dag, [entry for entry in recorded if entry.record.current.name not in waited_for]
        )
        self.lost_of_others = other_users.unrecorded_jobs(workspace, self.backend, clusters)
        return found

    def describe(self) -> str:
        users = sorted({other_users.user_name(entry.journal.uid) for entry in self.of_others})
        whose = [f"of {' and '.join(users)}"] if users else []
        whose += ["of another user"] if self.lost_of_others else []
        whose += ["with no record under .snakemake"] if self.lost else []
        return printable(
            f"this folder has {count_of(len(self.records), 'job')} {' or '.join(whose)}: "
            f"{list_jobs(self.records)}. The run waits until Slurm has ended them, keeps what "
            "they finish, and then goes on"
        )

    def wait(self) -> None:
        is_first, pause = True, max(1.0, self.site.min_poll_interval)
        try:
            for _ in clock.tries(pause=pause, longest_pause=self.interval):
                try:
                    if not self.any_in_slurm(is_first=is_first):
                        return
                    is_first = False
                    self.warn(self.describe())
                except BackendError as error:
                    self.warn(f"{error}. gpuhpc will ask again later")
        except KeyboardInterrupt:
            raise GpuhpcError("the run was stopped while it waited. The jobs go on.") from None

    def any_in_slurm(self, *, is_first: bool = True) -> bool:
        """Ask Slurm. The first time, raise if it hides a job that may still run."""
        users = {os.getuid(), *(entry.journal.uid for entry in self.of_others)}
        rows = by_allocation(
            row
            for cluster in {record.allocation.cluster for record in self.records}
            for row in self.backend.queue(cluster, None if self.lost_of_others else users)
        )

        def state_of(record: Record) -> str | None:
            row = rows.get(record.allocation.key)
            return row.state if row else None

        if is_first:
            unlisted = [entry for entry in self.of_others if not state_of(entry.record)]
            other_users.refuse_if_hidden(Workspace.of(Path.cwd()), self.backend, unlisted)
        states = list(map(state_of, self.records))
        own, others = set(states[: len(self.lost)]), set(states[len(self.lost) :])
        # A lost job that is queued again will do nothing, and the run cancels it.
        return bool(((own - WAITING) | others) - ENDED - {None})


def _colliding(dag: Any, entries: list[Entry]) -> list[Entry]:
    """Return the jobs that write a file of the DAG, or read one that the run replaces."""
    if not entries or any(map(dag.needrun, dag.checkpoint_jobs)):  # its later jobs are not known
        return entries
    used = {*keys_of(dag.jobs), *all_input_keys(dag.jobs)}
    temp = (path for job in dag.jobs for path in job.output if is_flagged(path, "temp"))
    replaced = {*all_output_keys(dag.needrun_jobs()), *(digest(str(path)) for path in temp)}
    return [
        entry
        for entry in entries
        if used.intersection(entry.record.keys) or replaced.intersection(entry.record.inputs or ())
    ]
