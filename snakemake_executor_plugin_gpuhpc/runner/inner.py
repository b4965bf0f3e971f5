"""Snakemake inside the job, in this process. Every reach into its internals there is here.

Wildcards and paths go in as values, since Snakemake's own command line cannot carry all of them.
"""

import atexit
import contextlib
import gc
import os
import signal
import subprocess
import sys
import threading
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from .devices import DevicePool
from .environment import for_containers
from .task import Member, Task

_GPU_PASSTHROUGH = {"nvidia": "--nv", "amd": "--rocm"}
_for_this_thread = threading.local()
_exit_codes: list[int] = []


def run_and_exit(task: Task, only: Member | None = None) -> NoReturn:
    code = 1
    try:
        code = _run(task, only)
        atexit._run_exitfuncs()
    except BaseException:
        traceback.print_exc()
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        # A normal exit would wait a second for a timer of Snakemake's, on billed time.
        os._exit(code)


def _run(task: Task, only: Member | None) -> int:
    gc.disable()  # importing makes no garbage, only work for the collector
    from snakemake import cli
    from snakemake.exceptions import print_exception
    from snakemake_interface_executor_plugins.utils import TargetSpec

    members = [only] if only else task.members
    arguments = [*task.arguments, *task.own_arguments, "--cores", str(task.cores)]
    arguments += ["--allowed-rules", *{member.rule for member in members}]
    if len(members) == 1:
        arguments.append("--force-use-threads")
    if only:
        arguments += ["--mode", "subprocess", "--quiet", "progress", "rules"]
    parser, args = cli.parse_args(arguments)
    args.wait_for_files = [path for member in members for path in member.wait_for]
    args.unneeded_temp_files = {path for member in members for path in member.unneeded_temp_files}
    cache = getattr(args, "runtime_source_cache_path", None)
    if cache and not os.path.isdir(cache):  # it went with the controller that sent this job
        args.runtime_source_cache_path = None
        args.wait_for_files = [f for f in args.wait_for_files if not f.startswith(str(cache))]
    args.target_jobs = [TargetSpec(member.rule, member.wildcards) for member in members]
    _adapt_snakemake(task, only)
    gc.freeze()
    gc.enable()
    try:
        if cli.args_to_api(args, parser):
            return 0
    except Exception as error:
        print_exception(error)
    return next(iter(_exit_codes), 1)


def _adapt_snakemake(task: Task, only: Member | None) -> None:
    from snakemake import workflow
    from snakemake.executors.local import Executor
    from snakemake.rules import Rule

    # The controller owns retries: a rule's own `retries:` would also repeat it in this allocation.
    Rule.restart_times = property(lambda rule: 0, lambda rule, value: None)
    # On TERM Snakemake would wait for the program, and then accept whatever it had written.
    _scheduler_class(workflow).exit_gracefully = signal.SIG_DFL

    members = {_key(member.rule, member.wildcards): member for member in task.members}
    pool = DevicePool(replace(task, members=[only]) if only else task, os.environ)
    prepare, run = Executor.job_args_and_prepare, Executor.cached_or_run
    preparing = threading.Lock()

    def member_of(job: Any) -> Member:
        return members.get(_key(job.rule.name, job.wildcards_dict), task.members[0])

    def prepare_member(executor: Any, job: Any) -> Any:
        _expand_tmpdir(job)
        _drop_stale_backups(job)
        settings = executor.workflow.deployment_settings
        with preparing:
            own = settings.apptainer_args or ""
            flag = _GPU_PASSTHROUGH.get(task.vendor or "") if member_of(job).gpus else None
            if flag and flag not in own.split():
                settings.apptainer_args = f"{own} {flag}"
            try:
                return prepare(executor, job)
            finally:
                settings.apptainer_args = own

    def run_member(executor: Any, job: Any, *arguments: Any) -> None:
        member = member_of(job)
        with pool.lend(member) as devices:
            variables = {**devices, "GPUHPC_CHECKPOINT_DIR": member.checkpoint_dir}
            if job.container_img_url:
                variables |= for_containers({**os.environ, **variables})
            _for_this_thread.variables = variables
            try:
                run(executor, job, *arguments)
            except BaseException as error:
                _note_exit_code(error)
                raise
            finally:
                _for_this_thread.variables = None

    def spawn_member(executor: Any, job: Any) -> None:
        """A group's `run:` or shadow rule needs a process of its own."""
        from snakemake.exceptions import SpawnedJobError

        index = str(task.members.index(member_of(job)))
        argv = [sys.executable, "-m", __spec__.name, str(task.path), index]
        if subprocess.call(argv, cwd=executor.workflow.workdir_init):
            raise SpawnedJobError()

    Executor.job_args_and_prepare = prepare_member
    Executor.cached_or_run = run_member
    Executor.spawn_job = spawn_member
    _adapt_new_processes(shield=task.checkpoint_signal != "TERM")


def _scheduler_class(workflow: Any) -> Any:
    if hasattr(workflow, "JobScheduler"):
        return workflow.JobScheduler
    from snakemake.scheduler import JobScheduler

    return JobScheduler


def _adapt_new_processes(*, shield: bool) -> None:
    """Members run in threads, so what differs between them cannot go in os.environ."""
    start = subprocess.Popen.__init__

    def start_for_member(process: Any, *args: Any, **kwargs: Any) -> None:
        if variables := getattr(_for_this_thread, "variables", None):
            if kwargs.get("env") is None or kwargs.get("shell"):
                kwargs["env"] = {**(kwargs.get("env") or os.environ), **variables}
            if shield and not kwargs.get("preexec_fn"):
                # Slurm's TERM would kill a program that listens for another signal.
                kwargs["preexec_fn"] = lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN)
        start(process, *args, **kwargs)

    subprocess.Popen.__init__ = start_for_member  # type: ignore[method-assign, assignment]


def _key(rule: str, wildcards: dict[str, str]) -> object:
    return rule, frozenset((name, str(value)) for name, value in wildcards.items())


def _expand_tmpdir(job: Any) -> None:
    """Snakemake expands variables such as $SLURM_JOB_ID in a profile's tmpdir, not in a rule's."""
    tmpdir = job.resources.get("tmpdir")
    if isinstance(tmpdir, str) and (expanded := os.path.expandvars(tmpdir)) != tmpdir:
        job.rule.resources["tmpdir"] = expanded
        job._resources = None


def _drop_stale_backups(job: Any) -> None:
    """A killed run leaves the backup of an update() folder, on which the next start would fail."""
    from snakemake.io import is_flagged

    persistence = job.dag.workflow.persistence
    for output in job.output:
        if is_flagged(output, "update") and hasattr(persistence, "cleanup_backup"):
            persistence.cleanup_backup(Path(output))


def _note_exit_code(error: BaseException | None) -> None:
    """So that Slurm records the program's exit code, not Snakemake's 1."""
    while error and not isinstance(error, subprocess.CalledProcessError):
        error = error.__context__
    if isinstance(error, subprocess.CalledProcessError):
        _exit_codes.append(error.returncode if error.returncode > 0 else 128 - error.returncode)


if __name__ == "__main__":
    _task = Task.read(Path(sys.argv[1]))
    run_and_exit(_task, _task.members[int(sys.argv[2])])
