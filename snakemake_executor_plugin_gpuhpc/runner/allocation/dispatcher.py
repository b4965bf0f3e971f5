"""Run the jobs of a pack side by side, each as a job step with a runner of its own.

Slurm signals the steps itself. This process only starts them, reports their ends, and stops a step
whose task file has been withdrawn.
"""

import math
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Container, Iterable, Mapping
from pathlib import Path

from ...debug import ignoring, log_ignored
from ...protocol.job_log import say
from ...protocol.packing import Packing
from ...protocol.shared_files import is_gone
from ...protocol.task import EXIT_INTERRUPTED, EXIT_SLICE_ENDED, Task
from ..budget import Budget
from ..environment import PACK_SLOT, device_variable
from ..notices import Notices
from ..requeue import Requeuer, query_own_state

# srun kills its step when it gets TERM. As an orphan in its own session, it gets none from Slurm.
_DETACHED = 'log=$1; shift; ("$@" </dev/null >>"$log" 2>&1 & echo $!; wait $!; echo $?) &'
# srun reads these as options, but they describe the whole pack.
_OF_THE_PACK = re.compile(r"SRUN_.*|SLURM_(GPUS|GRES|MEM_PER|CPUS_PER|NTASKS|NPROCS|TRES)\w*")
_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_TO_STOP = 30  # as Slurm's KillWait
_SQUEUE_SECONDS = 10
_SECONDS_FOR_SLURM = 2  # srun may hear of a node failure before squeue shows it


class Step:
    def __init__(self, task: Task, slot: int, slots: int, seconds_used: int) -> None:
        self.task, self.notices = task, Notices(task.path.parent, task.path.stem)
        self.budget = Budget(task, self.notices.restart)  # before the step counts a slice
        self.code = 1
        self._withdrawn_at = math.inf
        argv = [
            *("srun", "--exact", "--nodes=1", "--ntasks=1", "--mpi=none", "--export=ALL"),
            *("--unbuffered", f"--job-name=gpuhpc-{task.path.stem}"),
            *step_options(task, slots, os.environ),
            *(
                sys.executable,
                "-m",
                str(__package__).rpartition(".")[0],
                str(task.path.parent),
                task.path.stem,
            ),
            str(seconds_used),
        ]
        variables = {k: v for k, v in os.environ.items() if not _OF_THE_PACK.fullmatch(k)}
        variables |= {PACK_SLOT: str(slot), **devices_without_gres(task, slot, os.environ)}
        shell = subprocess.Popen(
            ["/bin/sh", "-c", _DETACHED, "sh", task.log, *argv],
            env=variables,
            bufsize=0,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert shell.stdout
        self._pipe = shell.stdout
        self._srun = int(self._pipe.readline())
        shell.wait()

    def fileno(self) -> int:
        """Return a descriptor that becomes readable when the step has ended."""
        return self._pipe.fileno()

    def read_code(self) -> None:
        code = int(self._pipe.readline() or 1)
        # Some versions of srun exit with 0 if the step was cancelled before it began.
        self.code = code or int(not os.path.exists(self.task.done_file))

    def report_end(self, warning: str) -> None:
        if self.code and not warning and self.code != EXIT_INTERRUPTED:
            self.task.withdraw()  # a failed job must not run again if the pack is requeued
        self.notices.send("ended", exit_code=self.code, warning=warning)

    def stop(self) -> None:
        """Warn the job, and kill it if it is still there after a while. srun passes both on."""
        with ignoring(ProcessLookupError):
            if self._withdrawn_at == math.inf:
                self._withdrawn_at = time.monotonic()
                os.kill(self._srun, signal.SIGUSR2)  # on USR1, Lightning would requeue the pack
            elif time.monotonic() - self._withdrawn_at > _SECONDS_TO_STOP:
                os.kill(self._srun, signal.SIGTERM)


def step_options(task: Task, slots: int, variables: Mapping[str, str]) -> list[str]:
    """Return the srun options for an equal share of what the pack has been given."""
    share = int(variables.get("SLURM_CPUS_ON_NODE", 0)) // slots
    cores = max(task.cores, share - share % 2)  # two threads of one core go to the same step
    memory = f"--mem={int(variables.get('SLURM_MEM_PER_NODE', 0)) // slots}"  # 0 is no limit
    if per_core := variables.get("SLURM_MEM_PER_CPU"):
        memory = f"--mem-per-cpu={per_core}"
    has_gres = task.gpus and "SLURM_GPUS_ON_NODE" in variables
    return [
        f"--cpus-per-task={cores}",
        memory,
        f"--gres={f'gpu:{task.gpus}' if has_gres else 'none'}",
    ]


def devices_without_gres(task: Task, slot: int, variables: Mapping[str, str]) -> dict[str, str]:
    """Select the job's GPUs on a site where Slurm does not know about them."""
    if not task.gpus or "SLURM_GPUS_ON_NODE" in variables:
        return {}
    name = device_variable(task.vendor)
    return {name: ",".join(map(str, range(slot * task.gpus, (slot + 1) * task.gpus)))}


def run(folder: Path, packing: Packing, number: int, seconds_used: int) -> int:
    """Run the pack's unfinished jobs. Return 0 only if all its jobs have succeeded."""
    signals: list[int] = []
    for each in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT):
        signal.signal(each, lambda received, _: signals.append(received))
    steps, has_lost_job = [], False
    members = packing.members(number)
    for slot, index in enumerate(members):
        try:
            task = Task.read(folder / f"{index}.json")
        except FileNotFoundError as error:
            log_ignored(error)
            say(f"job {index} has failed or was cancelled, so it does not run")
            has_lost_job = True
            Notices(folder, str(index)).send("ended", exit_code=EXIT_INTERRUPTED)
        else:
            steps.append(Step(task, slot, len(members), seconds_used))

    _watch(folder, steps, signals)

    unfinished = [step for step in steps if step.code and not is_gone(step.task.path)]
    if not unfinished:
        return int(has_lost_job or any(step.code for step in steps))
    first = max(unfinished, key=lambda step: step.code == EXIT_SLICE_ENDED)
    is_slice = first.code == EXIT_SLICE_ENDED
    Requeuer(first.task, first.budget, first.notices).after_notice(
        "ended", "slice" if is_slice else "signal"
    )
    return EXIT_SLICE_ENDED if is_slice else EXIT_INTERRUPTED


def _watch(folder: Path, steps: Iterable[Step], signals: Container[int]) -> None:
    """Report each step's end, and stop those that are withdrawn, until all have ended."""
    running, ask_at = set(steps), math.inf
    unclear: list[Step] = []  # they have failed, or Slurm has stopped them
    while running or unclear:
        for step in select.select(running, [], [], _SECONDS_BETWEEN_LOOKS)[0]:
            running.remove(step)
            step.read_code()
            if step.code in (0, EXIT_SLICE_ENDED):
                step.report_end("slice" if step.code else "")
            else:
                unclear.append(step)
                ask_at = time.monotonic() + _SECONDS_FOR_SLURM
        is_ending = signal.SIGTERM in signals
        if unclear and (is_ending or time.monotonic() >= ask_at):
            warning = "signal" if is_ending else _warning_of_pack()
            while unclear:
                unclear.pop().report_end(warning)
        with ignoring(OSError):
            names = set(os.listdir(folder))  # a listing makes NFS check its cache
            for step in running:
                if f"{step.task.path.stem}.cancelled" in names:
                    step.stop()


def _warning_of_pack() -> str:
    """Ask whether Slurm is stopping the pack. With no answer, its state at the end decides."""
    state = query_own_state(_SQUEUE_SECONDS)
    if not state or state.is_ending or state.is_requeued:
        return "signal"
    return "grace" if state.is_preempted else ""
