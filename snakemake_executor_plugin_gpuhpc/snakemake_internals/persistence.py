"""Read Snakemake's marks of incomplete outputs and its locks, in files or in a database."""

import os
from collections.abc import Iterable
from typing import Any

from snakemake.io import IOFile

from ..protocol.shared_files import refresh


def is_marked_incomplete(persistence: Any, path: str) -> bool:
    """Look the mark up afresh, since another host may have changed it."""
    if folder := getattr(persistence, "_incomplete_path", None):
        refresh([mark := persistence._record_path(folder, IOFile(path))])
        return os.path.exists(mark)
    return bool(persistence._filter_incomplete_keys([path]))


def missing_and_marked_incomplete(persistence: Any, jobs: Iterable[Any]) -> list[Any]:
    """Return those outputs of the jobs that are marked as incomplete and do not exist."""
    outputs = (path for job in jobs for path in job.output if not path.is_storage)
    if folder := getattr(persistence, "_incomplete_path", None):
        marks = {os.path.join(top, name) for top, _, names in os.walk(folder) for name in names}
        marked = (
            [p for p in outputs if persistence._record_path(folder, p) in marks] if marks else []
        )
    else:
        by_key = {str(path): path for path in outputs}
        marked = [by_key[key] for key in persistence._filter_incomplete_keys(by_key)]
    return [path for path in marked if not os.path.lexists(path)]


def names_locked_in_database(persistence: Any) -> list[str]:
    return [name for _, name in persistence._read_locks()] if hasattr(persistence, "engine") else []
