"""Cancel the jobs of some records, and check with squeue that they are gone."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable

from ..debug import log_ignored
from ..protocol.packing import Packing
from ..protocol.shared_files import is_gone, refresh
from ..protocol.task import withdraw_task_file
from ..protocol.workspace import Workspace
from ..slurm.commands import Commands, SlurmError
from ..slurm.scancel import cancel_ids
from ..slurm.squeue import query_queue
from ..slurm.states import ENDED
from ..state.lifecycle import set_slurm_state
from ..state.record import Record, Submission
from .poller import by_token

_ROUNDS = 3
_SECONDS_BETWEEN_ROUNDS = 0.5


def remove_task_file(workspace: Workspace, record: Record) -> None:
    """Make the job do nothing if it still starts, and keep it from requeueing itself."""
    withdraw_task_file(workspace.task_file(record.current.token, record.current.index))


def ids_to_scancel(workspace: Workspace, records: Collection[Record]) -> list[str]:
    """Withdraw the packed jobs, and return the Slurm jobs that have nothing else to run."""
    for record in records:
        if record.current.pack_size:
            remove_task_file(workspace, record)
    jobs = (record.current for record in records)
    return [job.job_id for job in jobs if job.job_id and not _has_neighbours(workspace, job)]


def _has_neighbours(workspace: Workspace, job: Submission) -> bool:
    packing = Packing.read(workspace.submission(job.token)) if job.pack_size else None
    members = packing.members(job.pack or 0) if packing else ()
    task_files = [workspace.task_file(job.token, index) for index in members]
    refresh(task_files)
    return not all(map(is_gone, task_files))


def cancel_records(
    workspace: Workspace,
    commands: Commands,
    records: Iterable[Record],
    trusted: Collection[str] = (),
) -> list[Record]:
    """Cancel the jobs, and return those that may have survived. The others may be COMPLETING.

    Slurm reuses job ids, so each is first looked up by its token, unless its record is `trusted`.
    """
    by_cluster = defaultdict(list)
    for record in records:
        if record.current.job_id is None or record.current.runs or record.current.pack_size:
            remove_task_file(workspace, record)
        by_cluster[record.current.cluster].append(record)
    return [
        survivor
        for cluster, on_cluster in by_cluster.items()
        for survivor in _cancel_on(workspace, commands, cluster, on_cluster, trusted)
    ]


def _cancel_on(
    workspace: Workspace,
    commands: Commands,
    cluster: str | None,
    records: list[Record],
    trusted: Collection[str],
) -> list[Record]:
    ids = ids_to_scancel(workspace, [record for record in records if record.id in trusted])
    for attempt in range(_ROUNDS):
        try:
            cancel_ids(commands, cluster, ids)
            queue = by_token(query_queue(commands, cluster))
        except SlurmError as error:
            log_ignored(error)
            if attempt:
                break
            continue
        alive = []
        for record in records:
            row = queue.get((record.current.token, record.current.array_index))
            if not row:
                continue
            set_slurm_state(record, row.state)
            if row.state not in ENDED and _has_neighbours(workspace, record.current):
                set_slurm_state(record, "COMPLETING")  # its pack stops it, and runs on
                continue
            # A job that is completing after a preemption is about to be queued again.
            if row.state not in ENDED and (row.state != "COMPLETING" or row.job_id not in ids):
                record.current.job_id = row.job_id
                alive.append(record)
        records, ids = alive, ids_to_scancel(workspace, alive)
        if not records:
            break
        time.sleep(_SECONDS_BETWEEN_ROUNDS * attempt)
    return records
