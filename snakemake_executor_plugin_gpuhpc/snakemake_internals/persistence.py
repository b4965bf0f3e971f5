"""Read Snakemake's marks of incomplete outputs and its locks, in files or in a database."""

import os
from collections.abc import Mapping
from typing import Any

from snakemake.io import IOFile

from ..protocol.shared_files import refresh


def is_marked_incomplete(persistence: Any, path: str) -> bool:
    """Look the mark up afresh, since another host may have changed it."""
    if folder := getattr(persistence, "_incomplete_path", None):
        refresh([mark := persistence._record_path(folder, IOFile(path))])
        return os.path.exists(mark)
    return bool(persistence._filter_incomplete_keys([path]))


def marked_incomplete(persistence: Any, files: Mapping[str, Any]) -> list[Any]:
    """Return those of the files, given by their paths, that have a mark."""
    if folder := getattr(persistence, "_incomplete_path", None):
        marks = {os.path.join(top, name) for top, _, names in os.walk(folder) for name in names}
        return [f for f in files.values() if marks and persistence._record_path(folder, f) in marks]
    return [files[path] for path in persistence._filter_incomplete_keys(files)]


def names_locked_in_database(persistence: Any) -> list[str]:
    return [name for _, name in persistence._read_locks()] if hasattr(persistence, "engine") else []
