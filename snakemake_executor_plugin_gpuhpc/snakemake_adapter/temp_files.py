"""Remove the temp() files whose last reader ended while no Snakemake was running."""

import asyncio
import os
from typing import Any

from snakemake.io import is_flagged

from ..scheduling.earlier_jobs import EarlierJobs
from ..snakemake_internals.fingerprint import member_key


def remove_unneeded(dag: Any, earlier_jobs: EarlierJobs) -> None:
    if not earlier_jobs.recent_members or _may_get_readers(dag, earlier_jobs):
        return
    temp = _existing(dag)
    for job in dag.jobs if temp else ():
        ended_unseen = not dag.needrun(job) and member_key(job) in earlier_jobs.recent_members
        if ended_unseen and not temp.isdisjoint((*job.input, *job.output)):
            asyncio.run(dag.handle_temp(job))


def must_wait_for_later_run(dag: Any, earlier_jobs: EarlierJobs) -> bool:
    """Tell whether there are temp() files that only a later run can remove."""
    return _may_get_readers(dag, earlier_jobs) and bool(_existing(dag))


def _may_get_readers(dag: Any, earlier_jobs: EarlierJobs) -> bool:
    """Tell whether some jobs are not in the DAG: an earlier run's, or those behind a checkpoint."""
    return bool(earlier_jobs.unclaimed()) or any(
        dag.needrun(job) and not dag.finished(job) for job in dag.checkpoint_jobs
    )


def _existing(dag: Any) -> set[Any]:
    outputs = (path for job in dag.jobs for path in job.output)
    return {path for path in outputs if is_flagged(path, "temp") and os.path.lexists(path)}
