"""Resolve a job into the commands, the files and the metadata that make up a direct job.

Snakemake's own code does the work. We call the rule's function as a local run would, and record
the process that it starts instead of starting it.
"""

import ast
import asyncio
import copy
import inspect
import os
import re
import subprocess
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from io import StringIO
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from snakemake.io import get_flag_value, is_flagged
from snakemake.ruleinfo import RuleInfo
from snakemake.shell import shell

from ..debug import ignoring
from ..protocol.stamps import Stamp, digest, stamps_of
from ..protocol.task import GPU_FLAG, TMPDIR, TMPDIR_VARIABLE, Command, DirectJob, Output
from . import reads
from .containers import has_apptainer
from .fingerprint import cached_scripts

# The parameters of a rule's function that `rule_arguments` knows.
_RULE_ARGUMENTS = {
    *("input", "output", "params", "wildcards", "threads", "resources", "log", "rule", "jobid"),
    *("conda_env", "conda_base_path", "container_img", "singularity_args", "use_singularity"),
    *("env_modules", "bench_record", "bench_iteration", "is_shell", "cleanup_scripts"),
    *("shadow_dir", "edit_notebook", "basedir", "sourcecache_path", "runtime_sourcecache_path"),
    *("runtime_paths", "__is_snakemake_rule_func"),
}
_TEMPORARY_SCRIPT = re.compile(r"\.snakemake/(?:scripts/tmp\w{8}|shell_tmp\.\w{8}/script)\.")
_THREADS = ("_NUM_THREADS", "_MAXIMUM_THREADS")
_UNSET_FOR_CONDA = ["R_LIBS", "PYTHONPATH", "PERLLIB", "PERL5LIB"]
_NO_FOLDER = "/proc/none"  # it has no files, and none can be made
_this_thread = threading.local()


class NotResolvableError(Exception):
    """The job needs a Snakemake on the node. The text says why."""


class _NodeTmpdir(str):
    """Stands for the node's tmpdir. A Python script gets the real one when it unpickles this."""

    def __reduce__(self) -> tuple[Any, ...]:
        return os.getenv, (TMPDIR_VARIABLE,)


def uses(workflow: Any, method: str) -> bool:
    return any(each.name == method for each in workflow.deployment_settings.deployment_method)


def directives_of(rule: Any) -> set[str]:
    """Return the rule's directives. One that it keeps under another name counts as set."""
    unknown = set(_parameters_of(rule.run_func)) - _RULE_ARGUMENTS
    return {name for name in vars(RuleInfo()) if getattr(rule, name, True)} | unknown


@cache
def _parameters_of(function: Any) -> list[str]:
    return list(inspect.signature(function).parameters)


def flags_of(path: Any) -> set[str]:
    """Return a file's flags, such as "temp"."""
    return {flag for flag, value in getattr(path, "flags", {}).items() if value}


def forget_params(job: Any) -> None:
    """Make Snakemake evaluate the job's params again, which it would not do for a retry."""
    job._params = None


def try_params(job: Any) -> None:
    """Call the functions for the job's params only to observe them. Its inputs may be missing."""
    with ignoring(Exception):
        job.rule.expand_params(job.wildcards_dict, job.input, job.output, job)


def tmpdir_of(rule: Any) -> str | None:
    """Return a rule's tmpdir with its variables, "" for the system's, or None for a function."""
    resource = rule.resources.get("tmpdir")
    value = getattr(resource, "_value", resource)
    if not callable(value):
        return str(value or "")
    settings = rule.workflow.resource_settings
    expression = getattr(resource, "raw", None)
    if value is getattr(settings.default_resources, "parsed", {}).get("tmpdir"):  # Snakemake 9.3
        expression = settings.default_resources._args["tmpdir"]
    if expression == "system_tmpdir":
        return ""
    if isinstance(expression, str) and re.fullmatch(r"""'[^']*'|"[^"]*\"""", expression):
        return str(ast.literal_eval(expression))
    return expression if re.fullmatch(r"[/$][\w/${}.-]+", str(expression)) else None


def recording_popen(command: str, **options: Any) -> Any:
    """Stand in for subprocess.Popen in Snakemake's `shell`. Local jobs get the real one."""
    started = getattr(_this_thread, "started", None)
    if started is None:
        return subprocess.Popen(command, **options)
    executable, output = options.get("executable"), None
    if options["stdout"] == subprocess.PIPE:  # Snakemake asks which Python an environment has
        output = StringIO(_output_of(command, executable))
    else:
        started.append((Command(command, executable, _temporary_scripts(command)), options["env"]))
    return SimpleNamespace(stdout=output, wait=lambda: 0)


@cache
def _output_of(command: str, executable: str | None) -> str:
    variables = {name: v for name, v in os.environ.items() if name not in _UNSET_FOR_CONDA}
    return subprocess.check_output(
        command, shell=True, executable=executable, env=variables, text=True
    )


def _temporary_scripts(command: str) -> dict[str, str]:
    """Read the files that Snakemake has written for this command, and removes after it."""
    scripts = {}
    for start in map(Path, _TEMPORARY_SCRIPT.findall(command)):
        for path in start.parent.glob(f"{start.name}*"):
            scripts[str(path)] = path.read_bytes().decode(errors="surrogateescape")
            if path.name == "script.sh":  # a long command, which may name another file
                scripts |= _temporary_scripts(scripts[str(path)])
    return scripts


def resolve(job: Any, threads: int, secrets: dict[str, str], inputs: list[Stamp]) -> DirectJob:
    """Resolve a job that `AllowList` allows.

    `secrets` must not get into its task file. `inputs` are those that its functions may have read.
    """
    if uses(job.dag.workflow, "APPTAINER") and job.container_img_url and not has_apptainer():
        raise NotResolvableError("Apptainer is not on this host")
    try:
        if threads != job.threads:  # the site allows fewer than the rule asks for
            job._resources = _resources_with(job, _cores=threads)
            forget_params(job)
        direct = _direct_job(job)
    except Exception as error:  # the rule's own expressions may raise anything
        raise NotResolvableError(f"it cannot be prepared on this host ({error!r})") from None
    params = repr(list(job.params))
    if "<TBD>" in params:
        raise NotResolvableError("its params depend on the node's tmpdir")
    texts = [params, *(command.text for command in direct.commands)]
    if any(str(job.dag.workflow.sourcecache.runtime_cache_path) in text for text in texts):
        raise NotResolvableError("it uses workflow.source_path()")
    texts += (text for command in direct.commands for text in command.files.values())
    if name := secret_in(texts, secrets):
        raise NotResolvableError(f"it holds the value of ${name}, which may be a secret")
    return _with_reads(direct, job, inputs, secrets)


def _with_reads(
    direct: DirectJob, job: Any, inputs: list[Stamp], secrets: Collection[str]
) -> DirectJob:
    """Add what each start must find unchanged for the commands to be right."""
    names = {name for each in reads.observed.by_rule(job.rule) for name in each.variables}
    if folders := tuple(f"{os.path.abspath(path)}/" for path, size, _ in inputs if size is None):
        opened = list(reads.observed.by_functions.files)
        inputs = inputs + stamps_of(path for path in opened if path.startswith(folders))
    return direct._replace(
        read_variables={name: digest(os.getenv(name)) for name in names if name not in secrets},
        read_files={os.path.abspath(path): state for path, *state in inputs},
    )


def secret_in(texts: Collection[str], secrets: Mapping[str, str]) -> str | None:
    """Return the name of a variable whose value one of the texts holds, however it is quoted."""
    for name, value in secrets.items():
        spellings = {value, repr(value)[1:-1], repr(os.fsencode(value))[2:-1], *value.split("'")}
        if any(each in text for each in filter(None, spellings) for text in texts):
            return name
    return None


def _direct_job(job: Any) -> DirectJob:
    workflow, arguments = job.dag.workflow, rule_arguments(job)
    commands, variables = _record_commands(job, arguments)
    is_in_container = bool(arguments["container_img"])
    bound = [path for path in arguments["runtime_paths"] if is_in_container and path.exists()]
    folders = {*map(os.path.dirname, job.products()), *map(str, bound)} - {""}
    blocks_paths = not workflow.deployment_settings.conda_not_block_search_path_envvars
    _, script, script_sha256 = next(iter(cached_scripts(job)), ("", "", ""))
    records, markers = _metadata(job)
    return DirectJob(
        workdir=os.getcwd(),
        commands=commands,
        variables=variables,
        unset_variables=_UNSET_FOR_CONDA if arguments["conda_env"] and blocks_paths else [],
        tmpdir=tmpdir_of(job.rule) or "",
        is_in_container=is_in_container,
        apptainer_args=workflow.deployment_settings.apptainer_args or "",
        keeps_scripts=not workflow.execution_settings.cleanup_scripts,
        script=script,
        script_sha256=script_sha256,
        wait_for=list(map(str, job.get_wait_for_files())),
        latency_wait=workflow.execution_settings.latency_wait,
        folders=sorted(folders),
        outputs=[_output(job, path) for path in job.output],
        logs=list(map(str, job.log)),
        benchmark=str(job.benchmark or ""),
        metadata=records,
        incomplete_markers=markers,
    )


def _resources_with(job: Any, **changes: object) -> Any:
    return type(job.resources)(fromdict=dict(job.resources.items()) | changes)


def resources_on_node(job: Any) -> Any:
    return _resources_with(job, tmpdir=_NodeTmpdir(TMPDIR))


def shell_in_software_of(job: Any, text: Callable[[str], str]) -> list[str]:
    """Let Snakemake wrap `text(name of the shell)` as it would wrap the job's command."""
    arguments = rule_arguments(job) | {"is_shell": True}  # or --printshellcmds would show this
    name = os.path.basename(job.resources.get("shell_exec") or shell.get_executable() or "sh")
    with _recorded_commands() as started:
        shell(text(name), **arguments, is_python_script=str(job.rule.script).endswith(".py"))
    command, environment = started[0]
    variables = (f"{k}={value}" for k, value in _set_by_snakemake(environment).items())
    unset = (f"--unset={each}" for each in _UNSET_FOR_CONDA if arguments["conda_env"])
    return ["env", *unset, *variables, name, "-c", command.text]


def rule_arguments(job: Any) -> dict[str, Any]:
    """Return what Snakemake's local executor would pass to the rule's function."""
    workflow = job.dag.workflow
    has_conda = uses(workflow, "CONDA") and job.conda_env
    return {
        "input": job.input._plainstrings(),
        "output": job.output._plainstrings(),
        "log": job.log._plainstrings(),
        "params": job.params,
        "wildcards": job.wildcards,
        "threads": job.threads,
        "resources": resources_on_node(job),
        "rule": job.rule.name,
        "jobid": job.jobid,
        "conda_env": job.conda_env.address if has_conda else None,
        "conda_base_path": workflow.conda_base_path,
        "container_img": job.container_img_path if uses(workflow, "APPTAINER") else None,
        "singularity_args": f"{workflow.deployment_settings.apptainer_args or ''} {GPU_FLAG}",
        "use_singularity": uses(workflow, "APPTAINER"),
        "env_modules": job.env_modules if uses(workflow, "ENV_MODULES") else None,
        "is_shell": job.rule.shellcmd is not None,
        "cleanup_scripts": True,
        "basedir": job.rule.basedir,
        "sourcecache_path": workflow.sourcecache.cache_path,
        "runtime_sourcecache_path": workflow.sourcecache.runtime_cache_path,
        "runtime_paths": getattr(workflow, "runtime_paths", []),
        "__is_snakemake_rule_func": True,
    }


def _record_commands(job: Any, arguments: dict[str, Any]) -> tuple[list[Command], dict[str, str]]:
    """Return one command for each repeat of a benchmark, and the variables that Snakemake sets."""
    function = job.rule.run_func
    with _recorded_commands() as started:
        for iteration in range(job.benchmark_repeats or 1) if job.benchmark else [None]:
            given = arguments | {"bench_iteration": iteration}
            function(*map(given.get, _parameters_of(function)))
    return [command for command, _ in started], _set_by_snakemake(started[0][1])


@contextmanager
def _recorded_commands() -> Iterator[list[tuple[Command, dict[str, str]]]]:
    """Record each command of Snakemake's `shell` with its environment, and do not start it."""
    _this_thread.started = []
    try:
        yield _this_thread.started
    finally:
        _this_thread.started = None


def _set_by_snakemake(environment: Mapping[str, object]) -> dict[str, str]:
    return {
        name: str(value)
        for name, value in environment.items()
        if value != os.environ.get(name) or name.endswith(_THREADS)
    }


def _output(job: Any, path: Any) -> Output:
    ensure = get_flag_value(path, "ensure") or {}
    checksum = ensure.get("checksum") or ensure.get("sha256")
    checksum = checksum(job.wildcards) if callable(checksum) else checksum
    return Output(
        path=str(path),
        is_directory=bool(path.is_directory),
        is_touched=path in job.touch_output,
        is_protected=path in job.protected_output,
        is_updated=bool(is_flagged(path, "update")),
        must_not_be_empty=bool(ensure.get("non_empty")),
        checksum=f"{ensure.get('checksum_algorithm', 'sha256')}:{checksum}" if checksum else "",
    )


def _metadata(job: Any) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Return the records that Snakemake would write after the job, and its incomplete markers."""
    real = job.dag.workflow.persistence
    markers = _record_files(job, real._incomplete_path)  # this also settles the length of names
    records = {}

    def write(folder: str, record: dict[str, Any], key: Any) -> None:
        records[os.path.relpath(real._record_path(real._metadata_path, key))] = record

    persistence = copy.copy(real)
    persistence._io_write = persistence._record = write  # the second name is the older one
    persistence._metadata_path = persistence._incomplete_path = _NO_FOLDER
    finished = inspect.unwrap(type(real).finished)  # without our patches
    _event_loop(threading.get_ident()).run_until_complete(finished(persistence, job))
    return records, markers


@cache
def _event_loop(thread: int) -> asyncio.AbstractEventLoop:
    """Return a loop to keep. A new one for each job would take a seventh of its preparation."""
    return asyncio.new_event_loop()


def keeps_metadata_in_files(workflow: Any) -> bool:
    return hasattr(workflow.persistence, "_metadata_path")


def metadata_files(job: Any) -> list[str]:
    """Return the files with Snakemake's records of the job, unless it uses a database."""
    folder = getattr(job.dag.workflow.persistence, "_metadata_path", None)
    return _record_files(job, folder) if folder else []


def _record_files(job: Any, folder: str) -> list[str]:
    """Return the file that each of the job's outputs has in this folder of Snakemake's."""
    persistence = job.dag.workflow.persistence
    key_of = getattr(persistence, "_get_key", lambda path: path)
    return [os.path.relpath(persistence._record_path(folder, key_of(path))) for path in job.output]
