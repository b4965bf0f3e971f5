"""Tell the user why a job failed, and what to change."""

import os
from collections.abc import Iterator

from ..site.model import Site
from ..units import format_mib, format_minutes
from .record import Record

_TAIL_BYTES = 32_768
_TAIL_LINES = 20


def read_tail(path: str) -> str:
    try:
        with open(path, "rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return stream.read().decode(errors="replace")
    except OSError:
        return ""


def describe_failure(record: Record, site: Site) -> str:
    sent = record.submissions[-1] if record.submissions else None
    if not (sent and sent.job_id):
        return f"{record.label} {record.reason}"
    tail = read_tail(record.log)
    lines = [f"{record.label}, Slurm job {sent.job_id}, {record.reason}", *_hints(record)]
    if tail:
        lines.append(f"The last lines of {record.log}:")
        lines += [f"  | {line[:300]}" for line in _without_boilerplate(tail)[-_TAIL_LINES:]]
    elif sent.runs.get(sent.restarts) and record.end_state == "FAILED":
        lines.append(f"There is nothing in {record.log}. Can the compute nodes write there?")
    return "\n".join(lines)


def _without_boilerplate(log: str) -> list[str]:
    """Snakemake's own report of a failure would push the program's words out of sight."""
    own_words, marker, report = log.rpartition("RuleException:")
    cause = report.partition("Error in rule")[0].splitlines()[:6]
    return (own_words.splitlines() + cause[1:] if marker else log.splitlines()) or [""]


def _hints(record: Record) -> Iterator[str]:
    sent = record.current
    if record.end_state == "TIMEOUT":
        had = record.runtime or sent.minutes
        limit = f"now {format_minutes(had)}" if had else "now the site's default"
        slices = "" if record.resumable else ", or add resumable=True if it keeps checkpoints"
        yield f"Raise runtime ({limit}){slices}."
    elif record.end_state == "OUT_OF_MEMORY" or "exit code 137" in record.reason:
        limit = f"now {format_mib(sent.mem_mib)}" if sent.mem_mib else "now the site's default"
        yield f"If it was killed for its memory, raise mem_mb ({limit})."
