"""Journals made by hand, for histories too long or too large to run."""

import itertools

from snakemake_executor_plugin_gpuhpc.cli.main import main
from snakemake_executor_plugin_gpuhpc.protocol.workspace import Workspace
from snakemake_executor_plugin_gpuhpc.site.load import load_site
from snakemake_executor_plugin_gpuhpc.state.journal_writer import JournalWriter
from snakemake_executor_plugin_gpuhpc.state.record import (
    CLOSED,
    Phase,
    Record,
    Run,
    RunOutcome,
    Submission,
)

EPOCH = 1_790_000_000
_numbers = itertools.count(1)


def device(peak_gb, utilisation=80, samples=100):
    figures = {"utilisation": utilisation, "peak_utilisation": utilisation}
    return {"name": "", "samples": samples, "peak_mib": peak_gb * 1024, **figures}


def finished(rule, *devices, seconds=(3600,), at=0, wait=60, card="a100-pcie", gpus=1, **fields):
    """A job that was preempted in all of its runs but the last."""
    number, clock, runs = next(_numbers), EPOCH + at, {}
    phase = fields.pop("phase", Phase.SUCCEEDED)
    for restart, length in enumerate(seconds):
        usage = {"gpu_source": "nvidia-smi", "gpus": list(devices)} if devices else {}
        runs[restart] = Run(f"n{number % 9}", "general", clock + wait, clock + wait + length)
        is_last = restart == len(seconds) - 1
        ending = RunOutcome(phase) if phase in CLOSED else RunOutcome.NONE
        runs[restart].outcome = ending if is_last else RunOutcome.PREEMPTED
        runs[restart].usage = usage
        runs[restart].saved = not is_last or None
        clock += wait + length
    sent = Submission(
        token=f"gh{number:012x}",
        sent=EPOCH + at,
        job_id=str(number),
        node_classes=(card,) if gpus else (),
        model=card if gpus else None,
        gpus=gpus,
        minutes=fields.get("runtime", 120),
        restarts=len(runs) - 1,
        runs=runs,
    )
    usual = {"wildcards": {"n": str(number)}, "members": {str(number): ""}, "ended": clock}
    return Record(
        f"{number:012x}",
        rule,
        created=EPOCH + at,
        phase=phase,
        submissions=[sent],
        **usual | fields,
    )


def write_journal(folder, records, site="hyperion"):
    about = {"site": load_site(site).model_dump(exclude_unset=True), "use_sacct": False}
    journal = JournalWriter(Workspace.of(folder), about)
    journal.write(records)
    return journal


def gpuhpc(capsys, folder, *arguments, code=0):
    capsys.readouterr()
    assert main([*arguments, "--directory", str(folder)]) == code
    captured = capsys.readouterr()
    return captured.err if code == 2 else captured.out
