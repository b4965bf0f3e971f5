"""Run one short job for each GPU model, and report which GPUs it saw."""

import os
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..debug import ignoring
from ..discovery.dry_run import INCONCLUSIVE, SampleJob
from ..protocol.shared_files import refresh
from ..runner.environment import DEVICE_VARIABLES
from ..scheduling.bash import script_lines, with_variables
from ..site.catalogue import identify
from ..slurm.commands import Commands, SlurmError
from ..slurm.sbatch import Outcome, SbatchResult, literal_path, submit
from ..slurm.scancel import cancel_ids
from ..slurm.squeue import QueueRow, query_queue
from ..slurm.states import ENDED
from .findings import Finding, Level

_TIME_LIMIT_MINUTES = 2
_MAX_POLL_SECONDS = 15.0
_LOG_LATENCY_SECONDS = 60  # how long a shared file system may take to show a job's log
_END, _NO_PYTHON = "gpuhpc-end", "gpuhpc-no-python"
_PACKAGE = __name__.partition(".")[0]
# What nvidia-smi and rocm-smi print around a GPU's name.
_GPU_LABELS = re.compile(r"^GPU \d+:|^GPU\[.*series:|(Device +\d+: )?\(UUID.*", re.IGNORECASE)
_SCRIPT = f"""
echo "gpuhpc-node $SLURMD_NODENAME"
for name in {" ".join(DEVICE_VARIABLES)}; do
    if [ -n "${{!name:-}}" ]; then echo "gpuhpc-devices $name=${{!name}}"; fi
done
if command -v nvidia-smi >/dev/null; then nvidia-smi -L | sed 's/^/gpuhpc-gpu /'; fi
if command -v rocm-smi >/dev/null; then
    rocm-smi --showproductname | grep -i 'card series' | sed 's/^/gpuhpc-gpu /'
fi
PYTHON -c 'import {_PACKAGE}' || echo {_NO_PYTHON}
echo {_END}
"""


@dataclass
class _Job:
    sample: SampleJob
    name: str
    log: Path
    row: QueueRow | None = None  # the latest from squeue
    ended_at: float | None = None

    def output(self) -> str:
        refresh([self.log])
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def has_result(self) -> bool:
        if self.ended_at is None:
            return False
        has_failed = self.row is not None and self.row.state in ENDED - {"COMPLETED"}
        is_overdue = time.monotonic() > self.ended_at + _LOG_LATENCY_SECONDS
        return has_failed or is_overdue or _END in self.output()


def one_for_each_model(samples: Sequence[SampleJob]) -> list[SampleJob]:
    chosen: dict[tuple[str, int | None], SampleJob] = {}
    for sample in sorted(samples, key=lambda job: (job.request.gpus, job.route.preemptible)):
        chosen.setdefault((sample.node.model, sample.node.memory_mib), sample)
    return list(map(_with_time_limit, chosen.values()))


def _with_time_limit(sample: SampleJob) -> SampleJob:
    minutes = min(_TIME_LIMIT_MINUTES, sample.route.max_time or _TIME_LIMIT_MINUTES)
    return sample.with_request(minutes=minutes)


@contextmanager
def shared_folder() -> Iterator[Path]:
    """Make a temporary folder. It is not in /tmp, which the nodes do not share with this host."""
    with tempfile.TemporaryDirectory(
        prefix="gpuhpc-doctor-", dir=Path.cwd(), ignore_cleanup_errors=True
    ) as name:
        yield Path(name)


def run_gpu_jobs(commands: Commands, samples: Sequence[SampleJob], timeout: float) -> list[Finding]:
    """Submit the jobs and wait for them. Cancel those that have not ended after `timeout`."""
    findings = []
    jobs: list[_Job] = []
    with shared_folder() as folder:
        try:
            for number, sample in enumerate(samples):
                jobs.append(_Job(sample, f"{folder.name}-{number}.", folder / f"{number}.log"))
                answer = _submit(commands, jobs[-1], folder / "job.sh")
                # After a lost reply the job may exist, and is then found by its name.
                if answer.outcome not in (Outcome.ACCEPTED, Outcome.LOST):
                    jobs.pop()
                    level: Level = "warning" if answer.outcome in INCONCLUSIVE else "fault"
                    message = f"{sample.class_name}: {answer.summary}"
                    findings.append(Finding(level, "devices", message))
            deadline, pause = time.monotonic() + timeout, 0.5
            while not all(job.has_result() for job in jobs) and time.monotonic() < deadline:
                time.sleep(max(0, min(pause, deadline - time.monotonic())))
                pause = min(_MAX_POLL_SECONDS, pause * 1.5)
                _poll(commands, jobs)
            return findings + [_result(job) for job in jobs]
        finally:
            _cancel_unfinished(commands, jobs)


def _submit(commands: Commands, job: _Job, script: Path) -> SbatchResult:
    placement = job.sample.placement()
    setup = placement.setup
    python = with_variables(setup.python) if setup.python else shlex.quote(sys.executable)
    checks = shlex.quote(_SCRIPT.replace("PYTHON", '"$1"'))
    lines = script_lines(os.getcwd(), setup.lines, f"bash -c {checks} - {python}", setup.teardown)
    script.write_text("\n".join(("#!/bin/bash", *lines, "")))
    options = [
        *placement.sbatch_options(),
        f"--job-name={job.name}",
        f"--output={literal_path(job.log)}",
    ]
    answer = submit(commands, options, script, {}, placement.submit_command)
    if answer.job_id:
        job.row = QueueRow(answer.job_id, "PENDING")
    return answer


def _poll(commands: Commands, jobs: Sequence[_Job]) -> None:
    for cluster, unfinished in _unfinished_by_cluster(jobs).items():
        with ignoring(SlurmError):
            rows = query_queue(commands, cluster)
            for job in unfinished:
                row = next((row for row in rows if row.label.startswith(job.name)), None)
                job.row = row or job.row
                if row is None or row.state in ENDED:
                    job.ended_at = time.monotonic()


def _cancel_unfinished(commands: Commands, jobs: Sequence[_Job]) -> None:
    _poll(commands, [job for job in jobs if job.row is None])  # to learn their ids
    for cluster, unfinished in _unfinished_by_cluster(jobs).items():
        cancel_ids(commands, cluster, [job.row.job_id for job in unfinished if job.row])


def _unfinished_by_cluster(jobs: Sequence[_Job]) -> dict[str | None, list[_Job]]:
    by_cluster: dict[str | None, list[_Job]] = {}
    for job in jobs:
        if job.ended_at is None:
            by_cluster.setdefault(job.sample.route.cluster, []).append(job)
    return by_cluster


def _result(job: _Job) -> Finding:
    row, output = job.row, job.output()
    title = f"{job.sample.class_name}: " + (f"job {row.job_id}" if row else "its job")
    if _NO_PYTHON in output:
        message = (
            f"{title} cannot run gpuhpc's Python; give these nodes their own with the key python"
        )
        return Finding("fault", "devices", message)
    if _END in output:
        return _check_gpus_seen(job.sample, title, output)
    if row and job.ended_at is None:
        state = f"{row.state} ({row.reason})" if row.reason else row.state
        message = f"{title} was still {state}, so it was cancelled; try a longer --wait"
        return Finding("warning", "devices", message)
    ending = f"ended as {row.state}" if row else "never appeared in squeue"
    last_line = output.strip().rpartition("\n")[2]
    detail = last_line or "it wrote no output; can the nodes see the current folder?"
    return Finding("fault", "devices", f"{title} {ending}: {detail}")


def _check_gpus_seen(sample: SampleJob, title: str, output: str) -> Finding:
    def printed(label: str) -> list[str]:
        return re.findall(rf"^gpuhpc-{label} +(.*\S)", output, re.MULTILINE)

    devices = printed("devices")
    names = list(dict.fromkeys(" ".join(_GPU_LABELS.sub("", n).split()) for n in printed("gpu")))
    seen = f"{title} on {''.join(printed('node'))} saw {', '.join(devices[:1] + names) or 'no GPU'}"
    asked = sample.request.gpus_per_node
    if sample.site.dialect_of(sample.route).gpu_flag == "none":
        if not devices and not names:
            return Finding("warning", "devices", seen)
    elif not devices or len(devices[0].split(",")) < asked:
        return Finding("fault", "devices", f"{seen}, but it asked for {asked}")
    if not names:
        return Finding("note", "devices", f"{seen}, but no tool there names the model")
    families = {identify(name).family for name in names if identify(name).known_gpu}
    if not families or sample.node.identity.family in families:
        return Finding("ok", "devices", seen)
    if sample.node.identity.known_gpu:
        return Finding("fault", "devices", f"{seen}, not {sample.node.model}")
    return Finding("note", "devices", f"{seen}; set model: {min(families)}")
