"""Digest values and the state of input files, with no need for Snakemake.

The digests are stored in journals and in folder names, so their values must never change.
"""

import hashlib
import json
import os
import re
import stat
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ..debug import ignoring
from .versions import NEWEST_INPUT

_MAX_INPUTS_TO_CHECKSUM = 100
_CACHED_CHECKSUMS = 4096


class Stamp(NamedTuple):
    path: str
    size: int | None  # None for a folder
    mtime_ns: int | None  # None for a download


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(stable(parts)).encode()).hexdigest()[:16]


def stamps_of(paths: Iterable[str]) -> list[Stamp]:
    """Return a stamp for each of the files that exists."""
    stamps = []
    for path in sorted(paths):
        with ignoring(OSError):
            # Snakemake takes the time of a folder that it has made from this file.
            marker = os.path.join(path, ".snakemake_timestamp")
            status = os.stat(marker if os.path.exists(marker) else path)
            size = None if stat.S_ISDIR(status.st_mode) else status.st_size
            stamps.append(Stamp(str(path), size, status.st_mtime_ns))
    return stamps


def comparable(stamps: Iterable[Stamp]) -> dict[str, list[int | None]]:
    """Return the values that a job compares at each start, to notice a replaced input."""
    found: dict[str, list[int | None]] = {}
    for path, size, mtime_ns in stamps:
        with ignoring(OSError):
            if mtime_ns is not None:
                # Use a folder's inode, not its time: the job itself may write a cache into it.
                found[path] = [os.stat(path).st_ino] if size is None else [size, mtime_ns]
    return found


def input_version(stamps: list[Stamp], size_limit: int, upstream: list[str]) -> dict[str, Any]:
    """Return the part of a job's version that Snakemake's `mtime` trigger looks at."""
    # Like Snakemake, compare a small file by its content and not by its time.
    size_limit = size_limit if len(stamps) <= _MAX_INPUTS_TO_CHECKSUM else 0
    states = [_checksum(s) if s.size and s.size <= size_limit else s for s in stamps]
    newest = max((stamp.mtime_ns or 0 for stamp in stamps), default=0)
    return {"mtime": digest(states, sorted(upstream)), NEWEST_INPUT: newest}


@lru_cache(_CACHED_CHECKSUMS)
def _checksum(stamp: Stamp) -> object:
    with ignoring(OSError):
        return stamp.path, hashlib.sha256(Path(stamp.path).read_bytes()).hexdigest()
    return stamp


def stable(value: object) -> object:
    """Convert a value to JSON data that is free of set order and of memory addresses."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return sorted(([str(key), stable(item)] for key, item in value.items()), key=str)
    if isinstance(value, set | frozenset):
        return sorted(map(stable, value), key=str)
    if isinstance(value, list | tuple):
        return [stable(item) for item in value]
    for method in ("tolist", "to_dict"):  # arrays and tables shorten their repr
        with ignoring(Exception):
            if hasattr(value, method):
                return stable(getattr(value, method)())
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))
