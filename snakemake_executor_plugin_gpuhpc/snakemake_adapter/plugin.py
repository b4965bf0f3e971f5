"""The three names that Snakemake takes from an executor plugin.

Every snakemake process imports this module, so the rest is imported only when a run needs it.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from snakemake_interface_common.exceptions import ApiError
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecMode

from .. import settings
from ..errors import GpuhpcError

# A run begins in one of these: from the command line, or through Snakemake's Python API.
_ENTRY_POINTS = {("snakemake.cli", "args_to_api"), ("snakemake.api", "execute_workflow")}


@contextmanager
def without_traceback() -> Iterator[None]:
    """Raise our errors as ApiError, the only kind that Snakemake prints with no stack frame."""
    try:
        yield
    except GpuhpcError as error:
        raise ApiError(f"gpuhpc: {error}") from None


def _patch_if_run_begins(levels_up: int) -> None:
    """Apply the patches if Snakemake, this many calls above our caller, is beginning a run.

    Some patches must be in place while the DAG is built, and the plugin interface has no hook that
    early. Until then, Snakemake only builds the plugin's settings and reads its common settings.
    """
    frame = sys._getframe(1)
    for _ in range(levels_up):
        frame = frame.f_back or frame
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) in _ENTRY_POINTS:
            from . import run_patches, yaml_times

            yaml_times.note_profiles(frame.f_locals.get("parser"))
            with without_traceback():
                run_patches.apply()


class ExecutorSettings(settings.ExecutorSettings):
    def __post_init__(self) -> None:
        super().__post_init__()
        _patch_if_run_begins(levels_up=3)


class _CommonSettings(CommonSettings):
    @property
    def local_exec(self) -> bool:
        _patch_if_run_begins(levels_up=1)
        return False


common_settings = _CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,  # secrets travel in sbatch's environment
    auto_deploy_default_storage_provider=False,
)


class Executor(RealExecutor):
    """Pass Snakemake's calls on to a `Session`.

    This is not a RemoteExecutor, whose wait loop hides jobs from Ctrl-C while it checks them.
    """

    def __post_init__(self) -> None:
        gc.freeze()  # the DAG lives to the end, and each full collection would walk all of it
        from .session import Session

        with without_traceback():
            self._session = Session(self)

    def run_jobs(self, jobs: list[Any]) -> None:
        self._session.submit(jobs)

    def run_job(self, job: Any) -> None:
        self.run_jobs([job])

    def handle_job_success(self, job: Any) -> None:
        self._session.relay.after_success(job)

    def handle_job_error(self, job: Any) -> None:
        self._session.relay.after_failure(job)

    def shutdown(self) -> None:
        self._session.shutdown()

    def cancel(self) -> None:
        self._session.cancel()

    @property
    def cores(self) -> str:
        return "all"

    def get_exec_mode(self) -> ExecMode:
        return ExecMode.REMOTE

    def get_python_executable(self) -> str:
        return sys.executable
