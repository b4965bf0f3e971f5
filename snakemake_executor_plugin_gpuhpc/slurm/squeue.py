"""What the controller knows of this user's jobs, in one query however many there are."""

import os
import re
from typing import NamedTuple

from .commands import Commands, cluster_option
from .states import epoch, node_list

_SEPARATOR = "|~|"
_FIELDS = (
    *("JobArrayID", "State", "Reason", "RestartCnt", "NodeList", "StartTime", "EndTime"),
    *("PreemptTime", "exit_code", "Partition", "Name", "Command"),
)


class QueueRow(NamedTuple):
    job_id: str  # 12, or 12_3 for a task of an array
    state: str
    reason: str = ""
    restarts: int = 0
    nodes: str = ""
    start: int | None = None  # for a pending job, the expected start
    end: int | None = None
    was_preempted: bool = False
    exit_code: str = ""
    partition: str = ""
    label: str = ""  # name and script; either may hold our token


def query_queue(commands: Commands, cluster: str | None) -> list[QueueRow]:
    fields = ",".join(f"{field}:{_SEPARATOR}" for field in _FIELDS)
    selection = [f"--user={os.getuid()}", "--all", "--states=all", "--array"]
    argv = ["squeue", *cluster_option(cluster), *selection, "--noheader", f"--Format={fields}"]
    return parse_queue(commands.output(argv))


def parse_queue(text: str) -> list[QueueRow]:
    rows = []
    for line in text.split("\n"):
        cells = [cell.strip() for cell in line.split(_SEPARATOR, len(_FIELDS) - 2)]
        if len(cells) < len(_FIELDS) - 1 or not re.fullmatch(r"\d+(_\d+)?", cells[0]):
            continue  # a banner, or the cluster's name
        job_id, state, reason, restarts, nodes, start, end, preempt, status, partition, label = (
            cells
        )
        rows.append(
            QueueRow(
                job_id,
                state,
                "" if reason == "None" else reason,
                int(restarts) if restarts.isdecimal() else 0,
                node_list(nodes),
                epoch(start),
                epoch(end),
                preempt[:1].isdecimal() and preempt != "0",
                _exit_code(status),
                partition,
                label,
            )
        )
    return rows


def _exit_code(status: str) -> str:
    """Older versions print the raw wait status, newer ones code:signal as sacct does."""
    return f"{int(status) >> 8 & 255}:{int(status) & 127}" if status.isdecimal() else status
