"""Identify a process in a file, and tell later whether it still runs."""

import os
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from ..debug import ignoring
from .shared_files import file_system_time, is_gone, refresh

DEAD_AFTER_SECONDS = 120  # without a heartbeat, for a process on another host
HEARTBEAT_SECONDS = DEAD_AFTER_SECONDS // 4


class Process(NamedTuple):
    host: str
    pid: int
    process_started: float  # tells it from a later process with the same pid

    @classmethod
    def current(cls) -> "Process":
        return cls(socket.gethostname(), os.getpid(), psutil.Process().create_time())

    @classmethod
    def read(cls, fields: Mapping[str, Any]) -> "Process":
        return cls(*(fields[name] for name in cls._fields))

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"

    @property
    def is_local(self) -> bool:
        return self.host == socket.gethostname()

    def is_alive(self, heartbeat_file: Path | None) -> bool:
        """Tell whether it may be running. On another host, only its heartbeat can show its end."""
        if not self.is_local:
            return _may_be_beating(heartbeat_file)
        with ignoring(OSError, psutil.Error):
            process = psutil.Process(self.pid)
            is_same = abs(process.create_time() - self.process_started) < 5
            return bool(is_same and process.status() != psutil.STATUS_ZOMBIE)
        # Some login nodes hide other users' processes in /proc. Signal 0 still finds them.
        return _is_of_other_user(self.pid) and _may_be_beating(heartbeat_file)


def _is_of_other_user(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _may_be_beating(heartbeat_file: Path | None) -> bool:
    """Judge the last heartbeat by the clock that has dated it."""
    if not heartbeat_file:
        return True
    refresh([heartbeat_file])
    with ignoring(OSError):
        silence = file_system_time(heartbeat_file.parent) - heartbeat_file.stat().st_mtime
        return silence < DEAD_AFTER_SECONDS
    return not is_gone(heartbeat_file)
