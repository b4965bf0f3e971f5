"""Read the QoS from sacctmgr, and parse the limits that QoS and associations share."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..units import parse_amount, parse_mib, parse_minutes, parse_seconds
from .commands import Commands
from .gres import tres_amounts

# Keyed by sacctmgr's field and, for a list of TRES, the resource: ("maxtres", "gres/gpu").
# Times are minutes and memory is MiB.
Limits = Mapping[tuple[str, str], int]

SHARED_LIMITS = ("maxwall", "maxtres", "maxtrespernode", "grptres")
_LIMITS = (*SHARED_LIMITS, "maxtrespu", "maxtrespa", "mintres", "maxsubmitpu", "maxtresmins")
_FIELDS = ("name", "preempt", "preemptmode", "gracetime", "flags", *_LIMITS, "usagefactor")


@dataclass(frozen=True)
class Qos:
    name: str
    preempts: tuple[str, ...] = ()
    preempt_mode: str | None = None  # None: the cluster's mode applies
    grace_seconds: int = 0
    flags: tuple[str, ...] = ()
    limits: Limits = field(default_factory=dict)
    usage_factor: float = 1


def sacctmgr_show(commands: Commands, selection: Sequence[str], fields: Sequence[str]) -> str:
    return commands.output(["sacctmgr", "-nP", "show", *selection, f"format={','.join(fields)}"])


def query_qos(commands: Commands) -> dict[str, Qos]:
    return parse_qos(sacctmgr_show(commands, ["qos"], _FIELDS))


def query_limit_factor(commands: Commands, qos: str) -> float:
    """Return the factor by which this QoS scales the limits of a job's association."""
    factor = sacctmgr_show(commands, ["qos", f"name={qos}"], ["limitfactor"]).strip()
    return float(factor) if re.fullmatch(r"\d+(\.\d+)?", factor) else 1


def parse_qos(text: str) -> dict[str, Qos]:
    return {
        row["name"]: Qos(
            name=row["name"],
            preempts=names_in(row["preempt"]),
            preempt_mode=None if row["preemptmode"] in ("", "cluster") else row["preemptmode"],
            grace_seconds=parse_seconds(row["gracetime"] or "0"),
            flags=names_in(row["flags"].lower()),
            limits=limits_in(row, _LIMITS),
            usage_factor=float(row["usagefactor"] or 1),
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
        limits |= {(name, resource): n for resource, n in tres_counts(row[name]).items()}
    return limits


def tres_counts(text: str) -> dict[str, int]:
    """Read a TRES list as numbers. Memory is MiB, and 2048 cores print as 2K."""
    return {
        name: parse_mib(amount, bare_is_mib=True) if name == "mem" else round(parse_amount(amount))
        for name, amount in tres_amounts(text).items()
    }
