"""The QoS that the accounting database holds, and the limits that they share with associations."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..units import parse_mib, parse_minutes, parse_seconds
from .commands import Commands

# Keyed by sacctmgr's field and, for a list of TRES, the resource: ("maxtres", "gres/gpu").
# Times are minutes and memory is MiB.
Limits = Mapping[tuple[str, str], int]

SHARED_LIMITS = ("maxwall", "maxtres", "maxtrespernode", "grptres")
_LIMITS = (*SHARED_LIMITS, "maxtrespu", "maxtrespa", "mintres", "maxsubmitpu")
_FIELDS = ("name", "preempt", "preemptmode", "gracetime", "flags", *_LIMITS)


@dataclass(frozen=True)
class Qos:
    name: str
    preempts: tuple[str, ...] = ()
    preempt_mode: str | None = None  # None: the cluster's
    grace_seconds: int = 0
    flags: tuple[str, ...] = ()
    limits: Limits = field(default_factory=dict)


def query_qos(commands: Commands) -> dict[str, Qos]:
    argv = ["sacctmgr", "-nP", "show", "qos", f"format={','.join(_FIELDS)}"]
    return parse_qos(commands.output(argv))


def parse_qos(text: str) -> dict[str, Qos]:
    return {
        row["name"]: Qos(
            name=row["name"],
            preempts=names_in(row["preempt"]),
            preempt_mode=None if row["preemptmode"] in ("", "cluster") else row["preemptmode"],
            grace_seconds=parse_seconds(row["gracetime"] or "0"),
            flags=names_in(row["flags"].lower()),
            limits=limits_in(row, _LIMITS),
        )
        for row in rows_in(text, _FIELDS)
    }


def rows_in(text: str, fields: Sequence[str]) -> Iterator[dict[str, str]]:
    for line in text.splitlines():
        if len(cells := line.strip().split("|")) == len(fields):
            yield dict(zip(fields, cells, strict=True))


def names_in(cell: str) -> tuple[str, ...]:
    return tuple(filter(None, cell.split(",")))


def limits_in(row: Mapping[str, str], fields: Sequence[str]) -> Limits:
    limits = {}
    for name in fields:
        if re.fullmatch(r"\d[\d:-]*", row[name]):
            limits[name, ""] = parse_minutes(row[name]) if name == "maxwall" else int(row[name])
        for resource, amount in re.findall(r"([^,=]+)=([\d.]+[KMGT]?)(?:,|$)", row[name]):
            is_size = resource == "mem"
            count = parse_mib(amount, bare_is_mib=True) if is_size else _count(amount)
            limits[name, resource] = count
    return limits


def _count(amount: str) -> int:
    """sacctmgr prints 2048 cores as 2K."""
    scale: int = 1024 ** ("KMGT".find(amount[-1]) + 1)
    return round(float(amount.rstrip("KMGT")) * scale)
