"""See files as another host has left them, in spite of NFS's caches and of clocks that differ.

An NFS client answers from its cache for up to a minute, also that a file does not exist. Only
opening a file or a folder makes it ask the server.
"""

import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path

from ..debug import ignoring, log_ignored

_PATH = str | os.PathLike[str]
_SECONDS_BETWEEN_FLUSHES = 4


def refresh(paths: Iterable[_PATH]) -> None:
    """Drop what is cached about these files, and about each folder that leads to them."""
    seen: set[Path] = set()
    waiting = [Path(path) for path in paths]
    while waiting:
        path = waiting.pop()
        for each in (each for each in (*reversed(path.parents), path) if each not in seen):
            seen.add(each)
            with ignoring(OSError):
                mode = each.lstat().st_mode
                if stat.S_ISLNK(mode):
                    waiting.append(Path(os.path.realpath(path)))
                elif stat.S_ISDIR(mode) or stat.S_ISREG(mode):  # opening a pipe would disturb it
                    os.close(os.open(each, os.O_RDONLY))


def is_gone(path: _PATH) -> bool:
    """Tell whether a file is known to be missing. A stale handle or an outage proves nothing."""
    try:
        os.stat(path)
    except OSError as error:
        log_ignored(error)
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


class LogFlusher:
    """Sends the server what this host has written to logs that are still open."""

    def __init__(self, paths: Iterable[_PATH]) -> None:
        self._paths = list(paths)
        self._due = 0.0

    def flush_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _SECONDS_BETWEEN_FLUSHES
            for path in self._paths:
                with ignoring(OSError):
                    os.stat(path)  # NFS flushes a file to learn its time; fsync would cost more


def file_system_time(folder: Path) -> float:
    """Return the time by the clock that dates the files in this folder. It touches the folder."""
    with ignoring(OSError):  # it may be another user's
        os.utime(folder)
        return folder.stat().st_mtime
    return time.time()
