"""Make all starts of a detached run's Snakemake act as one Snakemake that was never stopped.

Each start reads the workflow as it was at the launch. A job that has finished stays finished, even
under --forceall, and a job that has failed stays failed.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ..debug import ignoring
from ..protocol.detached import DetachedRun
from ..snakemake_internals import patches
from ..snakemake_internals.edits import reading_copies
from ..snakemake_internals.fingerprint import member_key
from ..state.journal import journal_files_of, read_entries, read_journal_files
from ..state.record import Phase, Record


class HandOver:
    def __init__(self, run: DetachedRun) -> None:
        self.run = run
        self.token = run.launch.token
        first = min((file.path for file in journal_files_of(run)), default=None)
        files = [file for file in read_journal_files(run.workspace) if first and file.path >= first]
        records = (entry.record for entry in read_entries(files))
        self.records = [record for record in records if record.detached_run == self.token]
        self._latest = {key: record for record in self.records for key in record.members}
        self._finished = {
            k for k, record in self._latest.items() if record.phase == Phase.SUCCEEDED
        }
        with ignoring(FileNotFoundError):
            self._finished.update(run.finished_jobs.read_text().split())
        self._is_finished_earlier: dict[Any, bool] = {}

    @contextmanager
    def patching_snakemake(self) -> Iterator[None]:
        with (
            reading_copies(self.run.sources),
            patches.JOBS_TO_RUN.wrapped_by(self._skip_finished_jobs),
            patches.PROVENANCE.wrapped_by(self._note_local_job),
        ):
            yield

    def note_up_to_date_jobs(self, dag: Any) -> None:
        """Count the jobs that need not run now as finished, so that no later edit starts them."""
        jobs = (job for job in dag.jobs if not (dag.needrun(job) or dag.finished(job)))
        self._note(job for job in jobs if job.output and all(map(os.path.lexists, job.output)))

    def earlier_failure(self, members: Iterable[str], attempt: int) -> Record | None:
        """Return the record in which this attempt has already failed, or was cancelled by name."""
        for record in filter(None, map(self._latest.get, members)):
            if record.cancelled_by_name or (
                record.phase == Phase.FAILED and record.attempt >= attempt
            ):
                return record
        return None

    async def _skip_finished_jobs(self, original: Any, dag: Any, *args: Any, **kwargs: Any) -> None:
        known = self._is_finished_earlier
        for job in dag.jobs if self._finished else ():
            if job not in known:
                known[job] = member_key(job) in self._finished
        earlier = [job for job in dag.jobs if known.get(job)]
        dag._finished.update(earlier)
        await original(dag, *args, **kwargs)
        # With a length of 0, Snakemake would end without its onsuccess hook.
        dag._len = max(1, dag._len - len(earlier))

    async def _note_local_job(self, original: Any, persistence: Any, job: Any) -> None:
        await original(persistence, job)
        if job.is_local:
            self._note([job])

    def _note(self, jobs: Iterable[Any]) -> None:
        with ignoring(OSError), self.run.finished_jobs.open("a") as file:
            file.writelines(f"\n{member_key(job)}" for job in jobs)
