"""Tell the user why a job failed, and what to change."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..site.model import Site
from ..units import exact_size, format_mib, format_minutes, parse_mib
from .cards import cards_holding, memory_of, models_of, possible_cards
from .record import Record, Run

_TAIL_BYTES = 32_768
_TAIL_LINES = 20
_RULE_LOGS = 3
# Never a bare "out of memory": Slurm says that of RAM, and TensorFlow of trouble that it survives.
_OUT_OF_GPU_MEMORY = re.compile(
    r"(?:CUDA|HIP)(?: error:)? out of memory|(?:CUDA|HIP)_ERROR_OUT_OF_MEMORY"
    r"|cudaErrorMemoryAllocation|hipErrorOutOfMemory|(?:CU|HIP)(?:BLAS|DNN)_STATUS_ALLOC_FAILED"
    r"|(?:torch|cuda|memory)\.OutOfMemoryError|Allocation on device \d+ would exceed"
    r"|OOM when allocating tensor.{0,300}GPU|RESOURCE_EXHAUSTED: Out of memory"
)
# Without cgroups, or if only a step was killed, Slurm's state for it is a plain FAILED.
_OUT_OF_RAM = re.compile(r"error: .*(?:[Ee]xceeded (?:job )?memory limit|oom[-_]kill)")
_KILLED = re.compile(r"exit code 137|\(signal 9\)")
_CAPACITY = re.compile(r"total capaci?ty of (\d+\.\d+ [MG]iB)|\b(\d+\.\d+ [MG]iB) total capacity")
_START_OF_A_RUN = re.compile(r"^gpuhpc: .* starts on .*, restart \d+$", re.MULTILINE)
_JOB_ANNOUNCED = re.compile(r"^local(?:rule|checkpoint) \S+:\n(?: {4}.*\n)+", re.MULTILINE)


class Remedy(NamedTuple):
    text: str
    resources: dict[str, str]  # empty if no card is larger


def read_tail(path: str) -> str:
    try:
        with open(path, "rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return stream.read().decode(errors="replace")
    except OSError:
        return ""


def describe_failure(record: Record, site: Site, rule_logs: Sequence[str] = ()) -> str:
    sent = record.submissions[-1] if record.submissions else None
    if not (sent and sent.job_id):
        return f"{record.label} {record.reason}"
    tail = read_tail(record.log)
    lines = [f"{record.label}, Slurm job {sent.job_id}, {record.reason}", *_hints(record, tail)]
    if remedy := gpu_memory_remedy(record, site, [tail, *map(read_tail, rule_logs)]):
        lines.append(f"It {remedy.text}")
    if tail:
        lines += _quoted(record.log, _without_boilerplate(tail)) or [f"Log: {record.log}"]
        for path in rule_logs[:_RULE_LOGS]:
            lines += _quoted(path, read_tail(path).splitlines())
    elif sent.latest_run and record.end_state == "FAILED":
        lines.append(f"There is nothing in {record.log}. Can the compute nodes write there?")
    return "\n".join(lines)


def gpu_memory_remedy(record: Record, site: Site, logs: Iterable[str]) -> Remedy | None:
    """If the job's last run died for want of GPU memory: the next larger card that takes it."""
    sent = record.current
    if not sent.gpus or record.end_state != "FAILED":
        return None
    text = "\n".join(map(_last_run, logs))
    if not _OUT_OF_GPU_MEMORY.search(text):
        return None
    otherwise = "Use a smaller batch, or spread the model over more GPUs."
    run = sent.latest_run or Run()
    cards = [card for card in possible_cards(site, sent, run) if card.memory_mib]
    if not cards:
        return Remedy("ran out of GPU memory. Raise gpu_mem, or use a smaller batch.", {})
    # Of the cards that Slurm could choose, the log may tell which. If not, assume the smallest.
    said = _CAPACITY.search(text)
    capacity = parse_mib(said[1] or said[2]) if said else 0
    card = min(cards, key=lambda card: abs((card.memory_mib or 0) - capacity))
    memory = card.memory_mib or 0
    perhaps = "" if said or len({card.memory_mib for card in cards}) == 1 else ", probably"
    cause = f"ran out of GPU memory{perhaps} on the {format_mib(memory)} {card.model}."
    larger = cards_holding(site, sent, card, memory + 1)
    if not larger:
        return Remedy(f"{cause} No larger card on {site.name} takes this job. {otherwise}", {})
    size = format_mib(memory_of(larger[0]))
    models = models_of([fit for fit in larger if memory_of(fit) == memory_of(larger[0])])
    resources = {"gpu_mem": exact_size(memory_of(larger[0])), "gpu_model": ",".join(models)}
    where = ", on a preemptible route" if larger[0].way.route.preemptible else ""
    return Remedy(
        f"{cause} The next larger card on {site.name} is the {' or '.join(models)} ({size}{where}):"
        f' ask for gpu_mem="{resources["gpu_mem"]}", in place of any gpu_model.',
        resources,
    )


def _last_run(log: str) -> str:
    return _START_OF_A_RUN.split(log)[-1]


def _without_boilerplate(log: str) -> list[str]:
    """What Snakemake says before and after a job would push the program's words out of sight."""
    log = _JOB_ANNOUNCED.split(_last_run(log))[-1]
    own_words, marker, report = log.rpartition("RuleException:")
    cause = re.split(r"(?:\[[^\n]*\]\n)?Error in rule", report)[0].splitlines()[:6]
    return own_words.splitlines() + cause[1:] if marker else log.splitlines()


def _quoted(path: str, lines: list[str]) -> list[str]:
    shown = [f"  | {line[:300]}" for line in lines[-_TAIL_LINES:]]
    return [f"The last lines of {path}:", *shown] if shown else []


def _hints(record: Record, log: str) -> Iterator[str]:
    sent = record.current
    if record.end_state == "TIMEOUT":
        had = record.runtime or sent.minutes
        limit = f"now {format_minutes(had)}" if had else "now the site's default"
        slices = "" if record.resumable else ", or add resumable=True if it keeps checkpoints"
        yield f"Raise runtime ({limit}){slices}."
        return
    limit = f"now {format_mib(sent.mem_mib)}" if sent.mem_mib else "now the site's default"
    if record.end_state == "OUT_OF_MEMORY" or _OUT_OF_RAM.search(_last_run(log)):
        yield f"It ran out of memory: raise mem_mb ({limit})."
    elif record.end_state == "FAILED" and _KILLED.search(record.reason):
        yield f"If it was killed for its memory, raise mem_mb ({limit})."
