"""Correct and speed up Snakemake on the submit host. `patches` gives the reason for each change."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from types import FunctionType, MethodType
from typing import Any

from snakemake.exceptions import IncompleteFilesException

from ..debug import log_ignored
from . import containers, patches
from .persistence import missing_and_marked_incomplete
from .storage import fetch_checkpoint_outputs

_TRIES_TO_BUILD_DAG = 10


@contextmanager
def applied() -> Iterator[None]:
    with (
        patches.EXECUTION.wrapped_by(_retry_if_files_vanish),
        patches.JOBS_TO_RUN.wrapped_by(partial(_rerun_incomplete, {})),
        patches.NESTED_CHECKPOINTS.wrapped_by(_expand_nested_checkpoints),
        patches.JOB_SELECTION.wrapped_by(_select_in_one_pass),
        patches.IMAGES.wrapped_by(containers.pull_if_missing),
        patches.SIGNATURES.module_with(
            signature=partial(_signature, lru_cache()(inspect.signature))
        ),
    ):
        yield


def _retry_if_files_vanish(original: Any, workflow: Any, *args: Any, **kwargs: Any) -> Any:
    """Build the DAG again if that failed, and a file that Snakemake had seen is gone."""
    for _ in range(_TRIES_TO_BUILD_DAG - 1):
        try:
            return original(workflow, *args, **kwargs)
        except Exception as error:
            cache = getattr(workflow, "iocache", None)
            seen = cache.exists_local.items() if cache and not workflow.scheduler else ()
            if all(os.path.lexists(path) for path, exists in seen if exists):
                raise
            log_ignored(error)
            workflow.checkpoints.created_output.clear()
    return original(workflow, *args, **kwargs)


async def _rerun_incomplete(
    checked: dict[Any, set[tuple[str, ...]]], original: Any, dag: Any, *args: Any, **kwargs: Any
) -> None:
    """Look for incomplete outputs among the jobs that were added since the last call."""
    workflow = dag.workflow
    if workflow.is_main_process and not dag.ignore_incomplete:
        jobs = {tuple(job.output): job for job in dag.jobs}
        if added := [jobs[outputs] for outputs in jobs.keys() - checked.get(dag, ())]:
            # Snakemake ignores such a mark, and takes the old output's results for up to date.
            dag.forcefiles.update(missing_and_marked_incomplete(workflow.persistence, added))
        seen = checked.setdefault(dag, set(jobs))
        for outputs in jobs.keys() - seen:
            files = list(filter(None, await workflow.persistence.incomplete(jobs[outputs])))
            # Once jobs run, Snakemake would answer the error by cancelling them all.
            if files and not (workflow.dag_settings.force_incomplete or workflow.scheduler):
                raise IncompleteFilesException(files)
            dag.forcefiles.update(files)
        seen.update(jobs)
    await original(dag, *args, **kwargs)


async def _expand_nested_checkpoints(original: Any, dag: Any, jobs: Any = None) -> bool:
    """Repeat the first update of the DAG until it adds no more finished checkpoints."""

    def finished() -> set[tuple[str, ...]]:
        return {tuple(job.output) for job in dag.jobs if job.is_checkpoint and not dag.needrun(job)}

    async def update() -> bool:
        await fetch_checkpoint_outputs(dag, jobs)
        return bool(await original(dag, jobs))

    if jobs is not None or not dag.workflow.is_main_process:
        return await update()
    expanded, is_updated = finished(), await update()
    while added := finished() - expanded:
        expanded |= added
        is_updated |= await update()
    return bool(is_updated)


def _select_in_one_pass(
    original: Any, scheduler: Any, ready: Any, remaining: Any, available: Any, sizes: Any
) -> list[Any]:
    """Take the ready jobs in order of their reward, each one that still fits."""
    left, selected = list(available.values()), []
    for job in sorted(ready, key=lambda job: scheduler.job_reward(job, sizes), reverse=True):
        needs = list(zip(scheduler.job_weight(job, available), left, strict=True))
        if all(need <= free for need, free in needs if need):
            left = [free - need for need, free in needs]
            selected.append(job)
    return selected


def _signature(cached: Callable[[Any], inspect.Signature], function: Any) -> inspect.Signature:
    is_hashable = isinstance(function, FunctionType | MethodType)
    return cached(function) if is_hashable else inspect.signature(function)
