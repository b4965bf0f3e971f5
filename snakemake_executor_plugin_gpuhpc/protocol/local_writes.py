"""Learn from the kernel what this host writes, so that an idle job need not ask a file server."""

import ctypes
import os
import select
import struct
import time
from collections.abc import Callable, Iterable

from ..debug import ignoring

_PATH = str | os.PathLike[str]
# These are from inotify(7).
_WRITTEN, _APPEARED, _REMOVED = 0x2 | 0x8, 0x80 | 0x100, 0x4 | 0x40 | 0x200 | 0x400 | 0x800
_ADD_TO_MASK, _IS_FOLDER = 0x20000000, 0x40000000
_EVENT = struct.Struct("iIII")
# The kernel limits inotify for each user, and the user's programs may need it too.
_SPARE_INSTANCES, _MOST_WATCHES = 32, 200
_SECONDS_BEFORE_WATCHING = 1  # closing a watch takes time, which a short job would notice
_SECONDS_BETWEEN_FLUSHES = 4


class LocalWrites:
    """Tells whether this host may have changed some files, or anything in some folders."""

    def __init__(
        self, paths: Iterable[_PATH], ignore: Callable[[str], object] = lambda name: False
    ) -> None:
        self._paths, self._ignore = list(paths), ignore
        self._libc = ctypes.CDLL(None)
        self._begin_at = time.monotonic() + _SECONDS_BEFORE_WATCHING
        self._descriptor: int | None = None  # negative if there is no inotify for us
        self._is_watching, self._watches_left = False, _MOST_WATCHES

    def since_last_call(self) -> bool:
        """Return False only if nothing has changed for certain."""
        if self._descriptor is None and time.monotonic() >= self._begin_at:
            self._descriptor = self._open()
        if self._descriptor is None or self._descriptor < 0:
            return True
        events = self._read(self._descriptor)
        if self._is_watching and not events & ~_WRITTEN:
            return bool(events)
        self._watches_left = _MOST_WATCHES
        self._is_watching = all(map(self._watch, self._paths))
        if self._watches_left < 0:
            os.close(self._descriptor)
            self._descriptor = -1
        return True

    def _open(self) -> int:
        flags = os.O_NONBLOCK | os.O_CLOEXEC
        *spares, last = (self._libc.inotify_init1(flags) for _ in range(_SPARE_INSTANCES + 1))
        for descriptor in spares:
            if descriptor >= 0:
                os.close(descriptor)
        return int(last)

    def _read(self, descriptor: int) -> int:
        """Return the union of the masks of the waiting events."""
        found = 0
        while select.select([descriptor], [], [], 0)[0]:
            data, offset = os.read(descriptor, 1 << 16), 0
            while offset < len(data):
                _, mask, _, length = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + length
                name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
                found |= mask if mask & _IS_FOLDER or not self._ignore(name) else 0
        return found

    def _watch(self, path: _PATH) -> bool:
        """Watch a file, a folder with all below it, or the folder in which either will appear."""
        if not self._add(path, _WRITTEN | _APPEARED | _REMOVED):
            return self._add(os.path.dirname(path), _APPEARED) and not os.path.lexists(path)
        folders = []
        with ignoring(OSError):
            folders = [each for each in os.scandir(path) if each.is_dir(follow_symlinks=False)]
        return all(map(self._watch, folders))

    def _add(self, path: _PATH, mask: int) -> bool:
        self._watches_left -= 1
        arguments = self._descriptor, os.fsencode(path), mask | _ADD_TO_MASK
        return self._watches_left >= 0 and self._libc.inotify_add_watch(*arguments) >= 0


class LogFlusher:
    """Sends the server what this host has written to logs that are still open."""

    def __init__(self, paths: Iterable[_PATH]) -> None:
        self._paths = list(paths)
        self._writes = LocalWrites(self._paths)
        self._due = 0.0

    def flush_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _SECONDS_BETWEEN_FLUSHES
            for path in self._paths if self._writes.since_last_call() else ():
                with ignoring(OSError):
                    os.stat(path)  # NFS flushes a file to learn its time; fsync would cost more
