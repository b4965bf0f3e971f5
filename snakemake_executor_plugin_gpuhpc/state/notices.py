"""Read notices: the small files in which a job reports its start, a warning and its exit."""

import json
import os
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ..debug import ignoring
from .record import Record, StopWarning
from .workspace import Workspace


class NoticeType(StrEnum):
    """The suffix of a notice's file, in the order in which a job writes them."""

    START = "start"
    MESSAGE = "message"
    WARNED = "warned"
    EXIT = "exit"
    ENDED = "ended"  # from its pack: no process of the job is left


@dataclass(frozen=True)
class Notice:
    kind: NoticeType
    restart: int
    job_id: str
    time: float
    node: str = ""
    partition: str = ""
    warning: StopWarning = StopWarning.NONE
    exit_code: int | None = None
    program_exit_code: int | None = None
    usage: Mapping[str, Any] = field(default_factory=dict)
    saved: bool | None = None
    saved_file: str = ""
    checkpoint_time: float | None = None
    message: str = ""  # for the user


_NOTICE = TypeAdapter(Notice)
_ORDER = list(NoticeType)
_CANCEL = ".cancel"


def task_name(record: Record) -> str:
    """Return how the names of the current submission's notices begin."""
    return f"{record.current.token}.{record.current.index or 0}"


def cancel_request(workspace: Workspace, record_id: str) -> Path:
    """Return the file by which `gpuhpc cancel NAME` tells the run to give a job up."""
    return workspace.notices / f"{record_id}{_CANCEL}"


def ids_to_cancel(listing: Iterable[str]) -> set[str]:
    return {name.removesuffix(_CANCEL) for name in listing if name.endswith(_CANCEL)}


def list_notices(workspace: Workspace) -> list[str]:
    """List the notices of all jobs.

    Opening the folder makes NFS check its cache, where asking for a file by name would be answered
    from a cached 'no such file'.
    """
    with ignoring(OSError):
        return os.listdir(workspace.notices)
    return []


def read_notices(
    workspace: Workspace, tasks: Container[str], listing: Iterable[str] | None = None
) -> dict[str, list[tuple[Path, Notice]]]:
    """Return the notices of these tasks, by task name and in the order they were written."""
    found = defaultdict(list)
    for name in list_notices(workspace) if listing is None else listing:
        match name.rsplit(".", 2):
            case [task, restart, kind] if task in tasks and restart.isdecimal() and kind in _ORDER:
                path = workspace.notices / name
                # A file may not be visible in full yet. The next listing reads it again.
                with ignoring(OSError, ValueError, TypeError):
                    data = json.loads(path.read_bytes()) | {"kind": kind, "restart": restart}
                    notice = _NOTICE.validate_python(data)
                    found[task].append((path, notice))
    for notices in found.values():
        notices.sort(key=lambda item: (item[1].restart, _ORDER.index(item[1].kind)))
    return found
