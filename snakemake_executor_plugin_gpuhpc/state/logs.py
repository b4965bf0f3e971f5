"""Find and read a job's logs."""

import glob
import os
import re
from typing import NamedTuple

from ..debug import ignoring
from ..protocol.shared_files import refresh
from .record import Record

_TAIL_BYTES = 32_768
# The runner writes this line at each start, because a requeued job appends to the same log.
_START_OF_A_RUN = re.compile(r"^gpuhpc: .* starts on .*, restart \d+$", re.MULTILINE)


class EarlierLog(NamedTuple):
    """A copy of a rule's `log:` file, which the job made before a new start replaced it."""

    start: int  # the one that wrote it, counted from 1 over all attempts
    original: str
    path: str


def earlier_rule_logs(record: Record) -> list[EarlierLog]:
    paths = glob.glob(f"{glob.escape(record.log)}.*.*") if record.rule_logs else ()
    found = (re.search(r"\.(\d+)\.(\d+)$", path) for path in paths)
    return sorted(
        EarlierLog(int(match[1]), record.rule_logs[int(match[2])], match.string)
        for match in filter(None, found)
    )


def read_tail(path: str) -> str:
    refresh([path])
    with ignoring(OSError), open(path, "rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return stream.read().decode(errors="replace")
    return ""


def last_run(log: str) -> str:
    """Return what was written since the job last started."""
    return _START_OF_A_RUN.split(log)[-1]
