"""Keep Snakemake's records of outputs true, when they are deleted or cannot be written."""

import asyncio
import time
from types import SimpleNamespace
from typing import Any

from snakemake.io import IOFile, is_flagged
from snakemake.logging import logger

from ..debug import ignoring, log_ignored
from ..protocol import unfinished
from ..snakemake_internals.backups import back_up_updated_outputs, discard_backups
from ..snakemake_internals.persistence import is_marked_incomplete

_SECONDS_TO_WAIT_FOR_METADATA = 600


def outputs_of(job: Any) -> tuple[list[str], list[str]]:
    """Return the outputs that `unfinished` records, and those of them that the job updates."""
    kinds = ("pipe", "service", "storage_object")
    paths = [path for path in job.output if not any(is_flagged(path, kind) for kind in kinds)]
    return list(map(str, paths)), [str(path) for path in paths if is_flagged(path, "update")]


async def restore_marks(original: Any, dag: Any) -> None:
    """Mark the unfinished outputs as incomplete again, before Snakemake looks for such marks."""
    persistence, are_marks_whole = dag.workflow.persistence, unfinished.WITNESS.exists()
    for path, started_at in unfinished.recorded().items():
        if is_marked_incomplete(persistence, path):
            continue
        # A run without gpuhpc has made it since, or --cleanup-metadata has declared it whole.
        if are_marks_whole or _finished_at(persistence, path) > started_at:
            unfinished.forget([path])
        else:
            persistence.started(SimpleNamespace(output=[IOFile(path)]))
    await original(dag)


def before_local_job(job: Any) -> None:
    written, updated = outputs_of(job)
    for message in unfinished.keep_interrupted_updates(updated):
        logger.warning(f"gpuhpc: {job.rule.name} {message}")
    unfinished.begin(written, updated)
    discard_backups(job)


def after_failure(job: Any) -> None:
    """Undo a failed job's updates, in case it was killed, and make Snakemake keep those files."""
    with ignoring(OSError):
        unfinished.undo_updates(outputs_of(job)[1])
    back_up_updated_outputs(job)


async def record_finished(deadline: list[float], original: Any, persistence: Any, job: Any) -> None:
    """Write a job's metadata. Wait for a file system that gives errors, and keep the outputs."""
    while True:
        try:
            await original(persistence, job)
            deadline.clear()
            break
        except OSError as error:
            log_ignored(error)
            if not deadline:
                deadline.append(time.monotonic() + _SECONDS_TO_WAIT_FOR_METADATA)
                logger.warning(f"gpuhpc: Snakemake's records cannot be written ({error}); waiting")
            if time.monotonic() > deadline[0]:
                logger.warning(f"gpuhpc: {job.rule.name} has no record, so the next run repeats it")
                return
            await asyncio.sleep(1)
    unfinished.forget(outputs_of(job)[0])


def _finished_at(persistence: Any, path: str) -> float:
    record = persistence.metadata(IOFile(path)) or {}
    return float(record.get("endtime") or 0)
