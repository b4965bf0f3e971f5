"""Start and stop the processes of a sandbox, through requests to its subreaper."""

import json
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..clock import tries
from ..debug import ignoring
from . import subreaper
from .programs import SandboxError

_REPLY_SECONDS = 60
_SHUTDOWN_SECONDS = 30


@dataclass(frozen=True)
class Status:
    running: dict[str, int]  # process ids by name
    exit_codes: dict[str, int]
    detached: bool


class Processes:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._subreaper_stdin: IO[bytes] | None = None

    def start_subreaper(self) -> None:
        (self.directory / "log").mkdir()
        with self.log("subreaper").open("wb") as log:
            launcher = subprocess.Popen(
                [sys.executable, "-I", "-S", subreaper.__file__, self.directory],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self.directory,
                # Ctrl-C is for the user's command, which may still need Slurm to cancel its jobs.
                start_new_session=True,
            )
        self._subreaper_stdin = launcher.stdin
        launcher.wait()
        assert launcher.stdout
        with launcher.stdout:
            if not launcher.stdout.readline():
                raise SandboxError(f"the sandbox cannot start in {self.directory.parent}.")

    def start(self, name: str, argv: Sequence[str], environment: Mapping[str, str]) -> None:
        """Start a process under this name, unless one with the name is running."""
        self._request("start", name=name, argv=list(argv), environment=dict(environment))

    def stop(self, name: str, signal_number: int = signal.SIGTERM) -> None:
        self._request("signal", name=name, signal=signal_number)
        if all(name in self.status().running for _ in tries(_SHUTDOWN_SECONDS, pause=0.05)):
            self.stop(name, signal.SIGKILL)

    def status(self) -> Status:
        return self._request("report")

    def log(self, name: str) -> Path:
        return self.directory / "log" / f"{name}.log"

    def log_tail(self, name: str, lines: int = 8) -> str:
        return "\n".join(self.log(name).read_text(errors="replace").splitlines()[-lines:])

    def detach(self) -> None:
        self._request("detach")
        self._close_stdin()

    def stop_all(self) -> None:
        try:
            with ignoring(SandboxError):
                self._request("quit")
        finally:
            self._close_stdin()

    def _close_stdin(self) -> None:
        if self._subreaper_stdin:
            self._subreaper_stdin.close()

    def _request(self, action: str, **arguments: object) -> Status:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(_REPLY_SECONDS)
                connection.connect(str(self.directory / subreaper.SOCKET))
                connection.sendall(json.dumps({"do": action, **arguments}).encode() + b"\n")
                with connection.makefile() as reply:
                    return Status(**json.load(reply))
        except (OSError, ValueError) as error:
            raise SandboxError(f"the sandbox in {self.directory} is not running.") from error
