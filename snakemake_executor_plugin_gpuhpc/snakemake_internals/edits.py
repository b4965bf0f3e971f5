"""Make the Snakemake inside a job read the workflow as it was submitted, or refuse the job.

Snakefiles, config files and scripts come from copies. Anything else that a Snakefile reads, such
as a sample table, cannot. So the job is compared with the one that was submitted.
"""

import linecache
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..errors import GpuhpcError
from ..protocol.stamps import comparable, stamps_of
from ..protocol.task import Member, Task
from . import fingerprint, patches

_opened: set[str] = set()
_is_reading_workflow = False


def config_copy(sources: Path, config_file: str) -> Path:
    return sources / "config" / os.path.abspath(config_file).lstrip("/")


@contextmanager
def reading_copies(sources: Path) -> Iterator[None]:
    """Give Snakemake the copies of the Snakefiles, config files and scripts in this folder."""

    def use_cache(original: Any, cache: Any, cache_path: Path, *_: Any, **__: Any) -> None:
        original(cache, cache_path, sources)

    def load_copy(original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        has_copy = isinstance(path, str | Path) and config_copy(sources, str(path)).is_file()
        return original(config_copy(sources, path) if has_copy else path, *args, **kwargs)

    if not sources.is_dir():
        raise GpuhpcError(f"{sources} was deleted, so the job cannot run as submitted.")
    with (
        patches.SOURCE_LINES.wrapped_by(_use_lines_of_copy),
        patches.SOURCE_COPIES.wrapped_by(use_cache),
        patches.CONFIG_COPIES.wrapped_by(load_copy),
    ):
        yield


@contextmanager
def reading_submitted_workflow(task: Task) -> Iterator[None]:
    """Give Snakemake the copies, and note which other files it opens until a job is ready."""
    global _is_reading_workflow
    with ExitStack() as stack:
        if task.sources:
            stack.enter_context(reading_copies(Path(task.sources)))
            _is_reading_workflow = True
            sys.addaudithook(_note_opened_file)
        else:  # an earlier release made no copies
            stack.enter_context(patches.SOURCE_LINES.wrapped_by(_use_lines_of_copy))
        if task.workflow_cores:
            cores = property(lambda workflow: task.workflow_cores)
            stack.enter_context(patches.WORKFLOW_CORES.replaced_by(cores))
        yield


def _use_lines_of_copy(original: Any, cache: Any, source: Any) -> Any:
    copy, name = original(cache, source), str(getattr(source, "path", ""))
    with open(copy, encoding="utf-8", errors="replace") as file:
        linecache.cache[name] = (0, None, file.readlines(), name)
    return copy


def _note_opened_file(event: str, arguments: tuple[Any, ...]) -> None:
    if _is_reading_workflow and event == "open":
        path, _, flags = arguments
        if isinstance(path, str | Path) and flags & os.O_ACCMODE == os.O_RDONLY:
            _opened.add(os.path.abspath(path))


def refuse_if_changed(task: Task, member: Member, job: Any) -> None:
    """Raise if the job is not the one that was submitted.

    A value may also differ by design, such as a time or a variable of the node. So a different
    value counts only if the workflow has read a file that was changed after the run began.
    """
    global _is_reading_workflow
    _is_reading_workflow = False
    if member.files and fingerprint.files_digest(job) != member.files:
        cause = "its list of input or output files is now another one"
    elif task.sources:
        is_same = fingerprint.values_digest(job) == member.values
        if is_same or not (edited := _edited_files(task, member, job.dag)):
            return
        names = " or ".join(map(os.path.relpath, edited[:3]))
        cause = f"{names} has changed since the run began"
    else:
        sources = fingerprint.sources_digest(job, fingerprint.workflow_stamps(job.dag.workflow))
        if sources == member.sources or fingerprint.code_digest(job) == member.code:
            return
        cause = "the workflow has been edited since the run began"
    raise GpuhpcError(
        f"rule {member.rule} would not run as it was submitted, because {cause}.\n"
        "Run Snakemake again to submit it as it is now."
    )


def _edited_files(task: Task, member: Member, dag: Any) -> list[str]:
    """Return the user's files that the workflow has read, and that changed after the run began."""
    inputs = comparable(stamps_of(member.input_stamps)).items()
    as_submitted = {os.path.abspath(p) for p, stamp in inputs if member.input_stamps[p] == stamp}
    made = (os.path.abspath(path) for job in dag.jobs for path in job.output)
    others = (sys.prefix, sys.base_prefix, "/proc", "/sys", "/dev", *made)
    not_the_users = tuple(f"{path}/" for path in others)
    modules = (vars(module).get("__file__") for module in list(sys.modules.values()) if module)
    return sorted(
        path
        for path in {*_opened, *filter(None, modules)} - as_submitted
        if not f"{path}/".startswith(not_the_users)
        and not (path.endswith(".pyc") or "/.snakemake/" in path)
        and os.path.isfile(path)
        # Unlike the time of modification, this cannot be set back, as by mv or rsync.
        and max(os.stat(path).st_ctime, os.lstat(path).st_ctime) > task.read_at
    )
