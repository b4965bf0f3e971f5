"""Run a workflow of one job, interrupt the job, and report whether it saved and resumed."""

import json
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..debug import ignoring
from ..placement.place import Placement
from ..protocol.shared_files import file_system_time, refresh
from ..protocol.workspace import Workspace
from ..reporting.failure import describe_failure
from ..scheduling.cancel import cancel_records
from ..site.model import Site
from ..slurm.commands import Commands, SlurmError, cluster_option
from ..slurm.scancel import cancel_ids
from ..state.journal import read_entries, read_journal_files
from ..state.logs import read_tail
from ..state.record import IN_SLURM, Record
from . import probe
from .findings import Finding
from .gpu_jobs import shared_folder

STARTS = 2
_MINUTES = 4
_PAUSE_SECONDS = 0.1
_QUOTED_CHARACTERS = 600
_SECONDS_TO_STOP = 30
_USUAL_LATENCY_WAIT = 5  # Snakemake's default
_HARMLESS_CLOCK_ERROR = 10
_SNAKEFILE = """\
rule self_test:
    output: touch("done")
    resources: **{resources!r}
    params: command={command!r}
    shell: "{{params.command}}"
"""


def resources_of_job(*, has_gpus: bool) -> dict[str, object]:
    return {"gpu": int(has_gpus), "runtime": _MINUTES, "checkpoint_signal": "TERM"}


@dataclass
class SelfTest:
    site: Site
    commands: Commands
    resources: dict[str, object]
    placement: Placement
    arguments: Sequence[str]  # for Snakemake: the profile, the site and the accounts
    timeout: float  # for each start of the job

    def run(self) -> list[Finding]:
        """Run the workflow. Whatever ends this, the job is cancelled."""
        with shared_folder() as folder:
            snakemake = self._start(folder)
            try:
                return list(self._follow(folder, snakemake))
            finally:
                self._stop(folder, snakemake)

    def _stop(self, folder: Path, snakemake: "subprocess.Popen[bytes]") -> None:
        """End Snakemake, and cancel whatever it has left, before its folder is removed."""
        snakemake.send_signal(signal.SIGINT)
        with ignoring(subprocess.TimeoutExpired, KeyboardInterrupt):
            snakemake.wait(_SECONDS_TO_STOP)
        snakemake.kill()
        snakemake.wait()
        left = [record for record in _records(folder) if record.phase in IN_SLURM]
        cancel_records(Workspace.of(folder), self.commands, left, {record.id for record in left})

    def _start(self, folder: Path) -> "subprocess.Popen[bytes]":
        command = shlex.join([sys.executable, "-m", probe.__name__, str(folder)])
        snakefile = folder / "Snakefile"
        snakefile.write_text(_SNAKEFILE.format(resources=self.resources, command=command))
        for answer in probe.ANSWERS:
            (folder / answer).parent.mkdir()
        argv = [
            *(sys.executable, "-P", "-m", "snakemake", *self.arguments, "--executor=gpuhpc"),
            *(f"--snakefile={snakefile}", f"--directory={folder}", "--jobs=1"),
            "--retries=1",  # for a job that cannot be requeued
        ]
        with (folder / "snakemake.log").open("wb") as log:
            return subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # a second Ctrl-C would cut its scancel short
                preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
            )

    def _follow(self, folder: Path, snakemake: "subprocess.Popen[bytes]") -> Iterator[Finding]:
        def wait_for(condition: Callable[[], bool], seconds: float) -> bool:
            deadline = time.monotonic() + seconds
            while snakemake.poll() is None and time.monotonic() < deadline and not condition():
                time.sleep(_PAUSE_SECONDS)
            return condition()

        def has(name: str) -> bool:
            refresh([folder])
            return (folder / name).exists()

        if wait_for(partial(has, probe.QUESTION), self.timeout):
            for answer in probe.ANSWERS:
                (folder / answer).touch()
            wait_for(partial(has, probe.MEASURED), _MINUTES * 60)
        if not has(probe.MEASURED):
            yield self._unfinished(folder, "signal", has_ended=snakemake.poll() is not None)
            return
        measured = probe.Measured(*json.loads((folder / probe.MEASURED).read_bytes()))
        yield _check_delays(measured)
        yield _check_clocks(measured.clock_error, time.time() - file_system_time(folder))
        yield from self._interrupt(_records(folder)[0])
        has_ended = wait_for(lambda: snakemake.poll() is not None, self.timeout)
        yield _check_warning(_records(folder)[0])
        if has(probe.RESUMED):
            how = "requeued" if len(_records(folder)) == 1 else "submitted again"
            yield Finding("ok", "resume", f"the job was {how}, and found its checkpoint")
        elif snakemake.poll() == 0:
            yield Finding("fault", "resume", "the job started again, but found no checkpoint")
        else:
            yield self._unfinished(folder, "resume", has_ended=has_ended)

    def _interrupt(self, record: Record) -> Iterator[Finding]:
        """Requeue the job, or cancel it where that is not allowed. Slurm warns it either way."""
        cluster, job_id = record.current.cluster, record.current.job_id or ""
        if "--requeue" in self.placement.options:
            try:
                self.commands.output(["scontrol", *cluster_option(cluster), "requeue", job_id])
                return
            except SlurmError as error:
                advice = "If this cluster never allows it, set dialect.requeue to false"
                yield Finding("warning", "resume", f"requeue refused: {error}. {advice}")
        cancel_ids(self.commands, cluster, [job_id])

    def _unfinished(self, folder: Path, topic: str, *, has_ended: bool) -> Finding:
        """Say why a check, and those after it, have no result."""
        record = next(reversed(_records(folder)), None)
        if has_ended:
            log = read_tail(str(folder / "snakemake.log"))
            why = describe_failure(record, self.site) if record else log[-_QUOTED_CHARACTERS:]
            return Finding("fault", topic, f"not tested: {' '.join(why.split())}")
        job = record.current if record and record.submissions else None
        state = f"{job.state} {job.reason}".strip() if job else ""
        seen = f" (last seen as {state})" if state else ""
        late = f"the job did not get that far in time{seen}; try a longer --wait"
        return Finding("warning", topic, f"not tested: {late}")


def _records(folder: Path) -> list[Record]:
    return [entry.record for entry in read_entries(read_journal_files(Workspace.of(folder)))]


def _check_delays(measured: probe.Measured) -> Finding:
    def after(seconds: float | None) -> str:
        never = f"not within {probe.PATIENCE_SECONDS} s"
        return never if seconds is None else f"after {seconds:.1f} s"

    message = (
        f"a new file was seen by gpuhpc {after(measured.refreshed_delay)}, and by a program that "
        f"had already looked for it {after(measured.plain_delay)}"
    )
    if measured.refreshed_delay is None or measured.refreshed_delay > _USUAL_LATENCY_WAIT:
        return Finding("warning", "files", f"{message}; latency-wait must be longer than the first")
    return Finding("ok", "files", message)


def _check_clocks(on_node: float, on_login_node: float) -> Finding:
    message = (
        f"against the file system's clock, the node's is off by {round(on_node):+} s, and this "
        f"host's by {round(on_login_node):+} s"
    )
    is_close = max(abs(on_node), abs(on_login_node)) <= _HARMLESS_CLOCK_ERROR
    return Finding("ok" if is_close else "note", "clocks", message)


def _check_warning(record: Record) -> Finding:
    run = record.runs[0]
    if run.saved:
        message = (
            f"the program got SIGTERM, and had the {probe.SAVE_SECONDS} s that it took to save"
        )
        return Finding("ok", "signal", message)
    if run.warning:
        return Finding("fault", "signal", "the job was warned, but its program could not save")
    return Finding("fault", "signal", "Slurm stopped the job, and no warning reached it")
