"""Rewrite a task's own `srun`, so that its step can be warned and keeps to the task's share."""

import argparse
import fcntl
import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence

from ...debug import ignoring
from ...errors import GpuhpcError
from .. import own_code
from ..signals.signal_filter import slurm_signals_every_process
from . import relay, srun_task
from .division import Devices
from .share import Share

_OPTION_IN_HELP = re.compile(r"^ +(?:(-\w),? +)?(--[\w-]+)(=?)", re.MULTILINE)
_NO_PLAIN_COMMAND = re.compile(r"--(multi-prog|bcast)")
_IN_OTHER_SOFTWARE = re.compile(r"--(pty|container|environment|uenv)")
_FEW_VARIABLES = re.compile(r"--export(?!=ALL)")  # our Python may need the others
_ONE_PLAIN_TASK = re.compile(r"( ?((-[nN]|--ntasks|--nodes)[ =]?1|-u|--unbuffered|--mem\S+))*")
# With these, srun would wait for cores or GPUs of the allocation, which the neighbours hold.
_CHOOSING_VARIABLES = re.compile(
    r"(SLURM|SRUN)_(CPUS_PER_\w+|GPUS(_PER_\w+)?|GRES|TRES_\w+|[CG]PU_BIND|HINT|EXACT|EXCLUSIVE"
    r"|THREADS_PER_CORE|MEM_PER_\w+)"
)
_SET_ANEW_IN_A_STEP = ("SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE", "TMPDIR")
_SET_FOR_AN_ARRAY = [f"SLURM_ARRAY_TASK_{name}" for name in ("COUNT", "MAX", "MIN", "STEP")]
_SECONDS_BETWEEN_LOOKS = 0.2


def command_line(arguments: list[str], variables: dict[str, str], share: Share) -> list[str]:
    """Return what to run for an `srun` with these arguments, and adjust its `variables`."""
    count = count_options(arguments, subprocess.check_output(["srun", "--help"], text=True))
    options, command = arguments[: count or 0], arguments[count or 0 :]
    is_plain = count is not None and not any(map(_IN_OTHER_SOFTWARE.match, options))
    settings = json.loads(variables[srun_task.VARIABLE])
    own = dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), share.job_id)
    if share.has_other_id and is_plain:
        own["PATH"] = f"{own_code.BIN}:{variables['PATH']}"
    if share.has_neighbours and not share.has_ranks:
        hidden = list(filter(_CHOOSING_VARIABLES.fullmatch, variables))
        own |= {name: variables[name] for name in _SET_ANEW_IN_A_STEP if name in variables}
        own |= {name: variables.pop(name) for name in hidden}
        options, of_tasks = _within(share, options, Devices(variables, share.vendor, share.gpus))
        # Inside a step, srun would get the signal of the grace time, and kill its task at once.
        is_at_risk = (
            share.is_step and settings["may_be_preempted"] and slurm_signals_every_process()
        )
        if is_plain and is_at_risk and _ONE_PLAIN_TASK.fullmatch(" ".join(options)):
            variables |= own | of_tasks[0]
            return command
        options = ["--overlap", f"--nodelist={variables['SLURMD_NODENAME']}", *options]
        if is_plain:
            path = f"{share.tmpdir}/.gpuhpc-srun-{os.getpid()}"
            relay.start_server(path, command, [own | each for each in of_tasks])
            return ["srun", *options, *own_code.command(relay.__name__), path, settings["signal"]]
        if share.is_step and not {"--version", "-V", "--help", "-h"}.intersection(arguments):
            raise GpuhpcError(
                "this srun cannot run in a job that shares a node. Use --gpuhpc-no-packs."
            )
        own |= of_tasks[0]
    if is_plain and settings["may_save"] and not any(map(_FEW_VARIABLES.match, options)):
        command = [*own_code.command(srun_task.__name__), json.dumps(settings), *command]
    if count is not None and share.job_id != share.address:
        unset = (f"-u{name}" for name in _SET_FOR_AN_ARRAY)
        command = ["/usr/bin/env", *unset, *map("=".join, own.items()), *command]
    return ["srun", *options, *command]


def _within(
    share: Share, options: list[str], devices: Devices
) -> tuple[list[str], list[dict[str, str]]]:
    """Answer the options that ask for cores and GPUs from the share, and not from the allocation.

    Return the options to send, and the variables that the others would have set in each task.
    """
    parser = argparse.ArgumentParser("srun", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--cpus-per-task")
    parser.add_argument("-G", "--gpus", "--gpus-per-node", "--gres", default=str(share.gpus))
    parser.add_argument("--gpus-per-task", default="")
    parser.add_argument("--cpus-per-gpu", "--cpu-bind", "--gpu-bind", "--hint")
    parser.add_argument("--exact", "--exclusive", "--whole", action="store_true")
    asked, others = parser.parse_known_args(options)
    gpus, count = list(range(share.gpus)), _count_of_gpus(asked.gpus)
    if each := _count_of_gpus(asked.gpus_per_task):
        of_tasks = [gpus[first : first + each] for first in range(0, max(1, len(gpus)), each)]
    else:
        of_tasks = [gpus := _free_gpus(share, count) if count < len(gpus) else gpus]
    variables = {"SLURM_CPUS_PER_TASK": asked.cpus_per_task} if asked.cpus_per_task else {}
    variables |= {"SLURM_GPUS_ON_NODE": str(len(gpus))} if gpus else {}
    return others, [variables | devices.selecting(each) for each in of_tasks]


def _count_of_gpus(text: str) -> int:
    """Read a count such as "2", "a100:2", "gpu", "gpu:2,lscratch:5" or "none"."""
    entry = next((each for each in text.split(",") if each.startswith("gpu")), text)
    last = entry.rpartition(":")[2]
    return int(last) if last.isdecimal() else int(entry.startswith("gpu"))


def _free_gpus(share: Share, count: int) -> list[int]:
    """Wait for GPUs that the task's other steps do not have, and lock them until srun ends."""
    while True:
        held: dict[int, int] = {}
        for index in range(share.gpus):
            if len(held) < count:
                held[index] = os.open(f"{share.tmpdir}/.gpuhpc-gpu-{index}", os.O_CREAT, 0o600)
                with ignoring(BlockingIOError):
                    fcntl.flock(held[index], fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.set_inheritable(held[index], True)
                    continue
                os.close(held.pop(index))
        if len(held) == count:
            return list(held)
        for descriptor in held.values():
            os.close(descriptor)
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def count_options(arguments: Sequence[str], srun_help: str) -> int | None:
    """Return how many of srun's arguments come before its command, or None if that is unclear."""
    takes_value: dict[str, bool] = {}
    for short, long, equals in _OPTION_IN_HELP.findall(srun_help):
        takes_value |= dict.fromkeys(filter(None, (short, long)), bool(equals))
    position = 0
    while position < len(arguments) and (word := arguments[position]).startswith("-"):
        if word == "--":
            position += 1
            break
        length = _option_length(word, takes_value)
        if length is None or _NO_PLAIN_COMMAND.match(word):
            return None
        position += length
    is_plain = ":" not in arguments and arguments[position:] and shutil.which(arguments[position])
    return position if is_plain else None


def _option_length(option: str, takes_value: Mapping[str, bool]) -> int | None:
    """Return 2 if the option's value is the next argument, 1 if not, and None if it is unknown."""
    if option.startswith("--"):
        if "=" in option:
            return 1
        return 1 + takes_value[option] if option in takes_value else None
    for position, letter in enumerate(option[1:], start=1):
        if takes_value.get(f"-{letter}"):
            return 1 if option[position + 1 :] else 2
        if f"-{letter}" not in takes_value and not letter.isdecimal():  # as in -K1
            return None
    return 1
