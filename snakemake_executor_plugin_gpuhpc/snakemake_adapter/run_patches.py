"""Patch Snakemake on the submit host for one run. `patches.py` gives the reason for each patch."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from snakemake.exceptions import IncompleteFilesException
from snakemake.logging import logger

from ..debug import ignoring, log_ignored
from ..errors import GpuhpcError
from ..protocol.workspace import Workspace
from ..resources.aliases import GPU_TOTALS, RESOURCE_NAMES, field_of
from ..snakemake_internals import patches
from ..snakemake_internals.groups import keep_submitted_groups
from ..snakemake_internals.names import UnsupportedSnakemakeError
from ..snakemake_internals.resource_patches import reading_resources
from ..snakemake_internals.storage import fetch_checkpoint_outputs
from ..state.journal import read_journal_files, read_open_entries
from ..state.lifecycle import is_being_cancelled
from ..state.record import task_name
from ..verbose import debug_log, showing_debug_log
from . import containers, locks, unfinished_outputs, yaml_times
from .hand_over import HandOver
from .log import SnakemakeLog
from .plugin import without_traceback
from .private_log import protect_log
from .waiting import JobsInTheWay, JobsInTheWayError

# Snakemake schedules by these, so it still adds them up over a group.
_SUMMED_BY_SNAKEMAKE = {*GPU_TOTALS, "mem_mb", "disk_mb", "runtime"}
_TRIES_TO_BUILD_DAG = 10
_applied: ExitStack | None = None
_config_files: dict[str, bytes] = {}
_shadow_prefix: str | None = None
_hand_over: HandOver | None = None
_waited_for: set[str] = set()


def apply(hand_over: HandOver | None = None) -> None:
    """Apply the patches, unless they are applied already. Only a detached run has `hand_over`."""
    global _applied, _hand_over
    if _applied:
        return
    patches.check_all()
    _applied, _hand_over = ExitStack(), hand_over
    _config_files.clear()
    _waited_for.clear()
    for patch, wrapper in (
        (patches.API_EXIT, _undo_at_exit),
        (patches.EXECUTION, _execute),
        (patches.LOCK, _lock),
        (patches.JOBS_TO_RUN, partial(_rerun_incomplete, {})),
        (patches.INCOMPLETE_OUTPUTS, unfinished_outputs.restore_marks),
        (patches.PROVENANCE, partial(unfinished_outputs.record_finished, [])),
        (patches.NESTED_CHECKPOINTS, _expand_nested_checkpoints),
        (patches.SUBMITTED_GROUPS, partial(keep_submitted_groups, cache(_submitted_groups))),
        (patches.GROUP_RESOURCES, _merge_without_our_resources),
        (patches.JOB_SELECTION, _select_in_one_pass),
        (patches.CONFIG_COPIES, _remember_config_file),
        (patches.IMAGES, containers.pull_if_missing),
    ):
        _applied.enter_context(patch.wrapped_by(wrapper))
    _applied.enter_context(reading_resources())
    if hand_over:
        _applied.enter_context(hand_over.patching_snakemake())


def undo() -> None:
    global _applied
    if _applied:
        _applied.close()
        yaml_times.forget()
    _applied = None


def _until_end_of_run() -> ExitStack:
    """Return the stack that is closed when the run ends."""
    if not _applied:
        raise UnsupportedSnakemakeError("it built the DAG before it called the plugin")
    return _applied


def call_before_local_jobs(prepare: Callable[[Any], None]) -> None:
    def run_job(original: Any, executor: Any, job: Any) -> Any:
        prepare(job)
        return original(executor, job)

    _until_end_of_run().enter_context(patches.LOCAL_JOBS.wrapped_by(run_job))


def record_commands_with(popen: Callable[..., Any]) -> None:
    module = SimpleNamespace(**vars(subprocess) | {"Popen": popen})
    _until_end_of_run().enter_context(patches.SHELL_PROCESS.replaced_by(module))


def offer_ready_jobs_with(ready_jobs: Callable[[Any], list[Any]]) -> None:
    _until_end_of_run().enter_context(patches.READY_JOBS.replaced_by(property(ready_jobs)))


def spare_from_clean_up(is_spared: Callable[[Any], bool]) -> None:
    async def postprocess(original: Any, job: Any, *args: Any, **kwargs: Any) -> None:
        if not is_spared(job):
            await original(job, *args, **kwargs)

    _until_end_of_run().enter_context(patches.POSTPROCESS.wrapped_by(postprocess))


def hand_over() -> HandOver | None:
    return _hand_over


def waited_for() -> set[str]:
    """Return the task names of the jobs that had ended before this DAG was built."""
    return _waited_for


def config_files() -> dict[str, bytes]:
    """Return each config file as Snakemake has read it, by its absolute path."""
    return _config_files


def shadow_prefix_of_jobs() -> str | None:
    """Return --shadow-prefix with its variables still in it."""
    return _shadow_prefix


def _remember_config_file(original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(path, str | Path) and os.path.isfile(path):
        content = _config_files[os.path.abspath(path)] = Path(path).read_bytes()
        yaml_times.note_file(path, content)
    return original(path, *args, **kwargs)


@contextmanager
def _lock(original: Any, persistence: Any) -> Iterator[None]:
    with ExitStack() as stack:
        with without_traceback():
            run = _hand_over.run if _hand_over else None
            stack.enter_context(locks.lock(original, persistence, run))
        yield


def _undo_at_exit(original: Any, *args: Any) -> Any:
    undo()
    return original(*args)


def _execute(original: Any, workflow: Any, *args: Any, **kwargs: Any) -> Any:
    global _shadow_prefix
    protect_log(workflow)
    settings = workflow.execution_settings
    if _shadow_prefix := settings.shadow_prefix and str(settings.shadow_prefix):
        # Snakemake would make a folder named $SLURM_JOB_ID here.
        here = os.path.expandvars(_shadow_prefix)
        settings.shadow_prefix = None if "$" in here else here
    try:
        if workflow.output_settings.verbose and not debug_log.handlers:  # `gpuhpc` has its own
            _until_end_of_run().enter_context(showing_debug_log(SnakemakeLog(logger)))
        while True:
            try:
                return _retry_if_files_vanish(original, workflow, *args, **kwargs)
            except JobsInTheWayError as error:
                jobs = error.jobs
            _wait_for(jobs)
            workflow.checkpoints.created_output.clear()
    finally:
        undo()


def _wait_for(jobs: JobsInTheWay) -> None:
    if _hand_over:
        _hand_over.run.waiting_file.touch()
    with without_traceback():
        jobs.wait()
    _waited_for.update(map(task_name, jobs.records))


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
            missing = unfinished_outputs.removed_by_interrupted_jobs(workflow.persistence, added)
            dag.forcefiles.update(missing)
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


def _submitted_groups(dag: Any) -> dict[str, str]:
    """Map each member of an earlier run's unfinished groups to the id of its group's record."""
    records = []
    with ignoring(GpuhpcError, OSError):  # the executor reports it when it starts
        records = [
            e.record for e in read_open_entries(read_journal_files(Workspace.of(Path.cwd())))
        ]
    groups = (record for record in records if record.is_group and not is_being_cancelled(record))
    return {member: record.id for record in groups for member in record.members}


def _merge_without_our_resources(
    original: Any, toposorted_jobs: Any, *args: Any, **kwargs: Any
) -> Any:
    """Hide the resources that `placement.groups` merges from Snakemake's own merge."""

    def is_ours(name: str, value: object) -> bool:
        is_our_text = isinstance(value, str) and field_of(name) is not None
        return is_our_text or (name in RESOURCE_NAMES and name not in _SUMMED_BY_SNAKEMAKE)

    stages: list[list[SimpleNamespace]] = [[] for _ in toposorted_jobs]
    for stage, jobs in zip(stages, toposorted_jobs, strict=True):
        for job in jobs:
            with ignoring(FileNotFoundError):  # as Snakemake does, for an input made in the group
                kept = {name: v for name, v in job.resources.items() if not is_ours(name, v)}
                stage.append(SimpleNamespace(resources=kept, pipe_group=job.pipe_group))
    return original(stages, *args, **kwargs)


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
