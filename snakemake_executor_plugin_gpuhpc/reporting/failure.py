"""Tell the user why a job failed, and what to change."""

import re
from collections.abc import Iterator

from ..protocol.job_log import last_run, read_tail
from ..site.model import Site
from ..state.gpu_memory import gpu_memory_remedy
from ..state.record import PROGRAM_FAILED, Cause, Record
from ..units import format_mib, format_minutes
from .redaction import Redaction, secrets_of_site

_TAIL_LINES = 20
_RULE_LOGS = 3
# Without cgroups, or if only a step was killed, Slurm reports only FAILED.
_OUT_OF_RAM = re.compile(r"error: .*(?:[Ee]xceeded (?:job )?memory limit|oom[-_]kill)")
_JOB_ANNOUNCED = re.compile(r"^local(?:rule|checkpoint) \S+:\n(?: {4}.*\n)+", re.MULTILINE)


def describe_failure(record: Record, site: Site, *, is_retried: bool = False) -> str:
    if record.cause is Cause.REFUSED and record.refusals:
        errors = (f"{each.message}\nOptions: {each.options}" for each in record.refusals)
        return "\n".join([f"{record.label} {record.reason}:", *errors])
    if not record.job_id:
        return f"{record.label} {record.reason}"
    tail = read_tail(record.log)
    lines = [f"{record.label}, Slurm job {record.job_id}, {record.reason}"]
    lines += _hints(record, tail)
    if not is_retried and (remedy := gpu_memory_remedy(record, site)):  # a retry says it itself
        lines.append(f"It {remedy.text}")
    if tail:
        lines += _quoted(record.log, _without_boilerplate(tail)) or [f"Log: {record.log}"]
        for path in record.rule_logs[:_RULE_LOGS]:
            lines += _quoted(path, read_tail(path).splitlines())
    elif record.current.latest_run and record.cause in PROGRAM_FAILED:
        lines.append(f"There is nothing in {record.log}. Can the compute nodes write there?")
    return Redaction(secrets_of_site(site))("\n".join(lines))


def _without_boilerplate(log: str) -> list[str]:
    """Remove what Snakemake logs around a job, which would push the program's output away."""
    log = _JOB_ANNOUNCED.split(last_run(log))[-1].lstrip("\n")
    output, marker, report = log.rpartition("RuleException:")
    cause = re.split(r"(?:\[[^\n]*\]\n)?Error in rule", report)[0].splitlines()[:6]
    return output.splitlines() + cause[1:] if marker else log.splitlines()


def _quoted(path: str, lines: list[str]) -> list[str]:
    shown = [f"  | {line[:300]}" for line in lines[-_TAIL_LINES:]]
    return [f"The last lines of {path}:", *shown] if shown else []


def _hints(record: Record, log: str) -> Iterator[str]:
    mem_mib = record.current.mem_mib
    if record.cause is Cause.TIMEOUT:
        had = record.runtime or record.allocation.minutes
        limit = f"now {format_minutes(had)}" if had else "now the site's default"
        slices = "" if record.resumable else ", or add resumable=True if it keeps checkpoints"
        yield f"Raise runtime ({limit}){slices}."
        return
    limit = f"now {format_mib(mem_mib)}" if mem_mib else "now the site's default"
    if record.cause is Cause.OUT_OF_MEMORY or _OUT_OF_RAM.search(last_run(log)):
        yield f"It ran out of memory: raise mem_mb ({limit})."
    elif record.cause is Cause.KILLED:
        yield f"If it was killed for using too much memory, raise mem_mb ({limit})."
