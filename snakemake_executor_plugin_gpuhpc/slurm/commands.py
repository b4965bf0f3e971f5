"""Run Slurm's commands with a time-out, a clean environment and a debug line for each."""

import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..debug import ignoring
from ..errors import BackendError
from ..verbose import debug_log
from .variables import clean_environment, without_options

_PARSABLE_OUTPUT = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}


class SlurmError(BackendError):
    """A command failed or timed out."""


@dataclass(frozen=True)
class CommandResult:
    code: int | None  # None: it timed out or was killed
    stdout: str
    stderr: str


def cluster_option(cluster: str | None) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


class Commands:
    """Runs Slurm commands, from any thread. They print times as seconds since the epoch."""

    def __init__(self, environment: Mapping[str, str] | None = None, timeout: float = 60.0) -> None:
        self.environment = clean_environment(os.environ if environment is None else environment)
        self.timeout = timeout
        self._running: set[subprocess.Popen[str]] = set()
        self.is_stopped = False
        self._lock = threading.Lock()

    def run(
        self, argv: Sequence[str], *, for_job: Mapping[str, str] | None = None
    ) -> CommandResult:
        """Run a command. For sbatch, `for_job` has the variables that the job is to inherit."""
        started = time.monotonic()
        for_query = without_options(self.environment) | _PARSABLE_OUTPUT
        process = self._start(
            argv, for_query if for_job is None else {**self.environment, **for_job}
        )
        with process:
            try:
                stdout, stderr = process.communicate(timeout=self.timeout)
                code = process.returncode
                reply = CommandResult(code if code >= 0 else None, stdout, stderr)
            except subprocess.TimeoutExpired as timeout:
                stderr = (timeout.stderr or b"").decode(errors="replace")
                reply = CommandResult(None, "", f"{stderr}no answer within {self.timeout:g} s")
            finally:
                _kill(process)
                with self._lock:
                    self._running.discard(process)
        # Never log the environment: it may contain secrets.
        seconds = time.monotonic() - started
        debug_log.debug("%s (%.2f s, exit code %d)", shlex.join(argv), seconds, process.returncode)
        return reply

    def _start(self, argv: Sequence[str], variables: Mapping[str, str]) -> subprocess.Popen[str]:
        with self._lock:
            if self.is_stopped:
                raise SlurmError(f"{argv[0]} was not run: the run is ending")
            try:
                process = subprocess.Popen(
                    argv,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    encoding="utf-8",
                    errors="replace",
                    # Ctrl-C must not cut an sbatch off between its request and its reply.
                    start_new_session=True,
                )
            except OSError as error:
                debug_log.debug("%s (not started: %s)", shlex.join(argv), error.strerror)
                raise SlurmError(f"{argv[0]} cannot be run: {error.strerror}") from None
            self._running.add(process)
        return process

    def output(self, argv: Sequence[str]) -> str:
        """Run a command and return its stdout. Raise SlurmError if it fails."""
        reply = self.run(argv)
        if reply.code != 0:
            last_line = reply.stderr.strip().rpartition("\n")[2]
            ending = "it was killed" if reply.code is None else f"exit code {reply.code}"
            raise SlurmError(f"{argv[0]} failed: {last_line or ending}")
        return reply.stdout

    def stop(self) -> None:
        """End the commands that are running, and refuse further ones."""
        with self._lock:
            self.is_stopped = True
            for process in self._running:
                _kill(process)


def _kill(process: subprocess.Popen[str]) -> None:
    if process.returncode is None:
        with ignoring(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
