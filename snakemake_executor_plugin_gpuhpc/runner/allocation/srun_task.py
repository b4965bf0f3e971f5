"""Pass a warning on inside a task of the rule's own `srun`.

Slurm signals a step's tasks itself, and a task may be torchrun, a container or a shell. So
`bin/srun` starts each task under this module, which does there what the batch script does.
"""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from ...debug import ignoring
from ...errors import GpuhpcError
from ...protocol.shared_files import refresh
from ...protocol.task import Task
from .. import own_code
from ..environment import PACK_SLOT, restart_count
from ..signals.supervised_command import SupervisedCommand

_OPTION_IN_HELP = re.compile(r"^ +(?:(-\w),? +)?(--[\w-]+)(=?)", re.MULTILINE)
# With these options, the task is not a plain command, or cannot see our Python.
_NOT_WRAPPED = re.compile(r"--(multi-prog|bcast|pty|container|environment|uenv|export(?!=ALL))")
_IDLE_SECONDS = 3600


def srun_environment(task: Task, inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that put `bin/srun` in front of Slurm's, for a job that may save."""
    may_save = task.gpus or task.warn_after or task.checkpoint_signal != "TERM"
    is_needed = may_save or PACK_SLOT in inherited
    if not (is_needed and "PATH" in inherited and shutil.which("srun")):
        return {}
    settings = {
        "path": sys.path,
        "module": __name__,
        "signal": task.checkpoint_signal,
        "warned_file": str(warned_step_file(task)),
        "may_trace": task.may_trace,
        "task": str(task.path),
    }
    return {
        "PATH": f"{own_code.BIN}:{inherited['PATH']}",
        "GPUHPC_STEP_PYTHON": sys.executable,
        "GPUHPC_STEP_SETTINGS": json.dumps(settings),
    }


def warned_step_file(task: Task) -> Path:
    """Return the file that a step creates to tell the batch script that it was interrupted."""
    return task.path.with_suffix(f".{restart_count(os.environ)}.warned")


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
        if length is None or _NOT_WRAPPED.match(word):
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


def run_task(
    argv: Sequence[str], warning: signal.Signals, warned_file: Path, *, may_trace: bool
) -> int:
    """Run one task's command, and exit with its code or die of its signal."""

    def start() -> NoReturn:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execvp(argv[0], list(argv))
        except OSError as error:
            print(f"gpuhpc: {argv[0]} cannot be run: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)

    command = SupervisedCommand(start, warning, may_trace=may_trace)
    while not {signal.SIGTERM, warning}.intersection(command.signals):
        if command.signals:
            command.forward(command.signals.pop(0))  # the user's, as from sbatch --signal
        elif command.has_ended:
            break
        else:
            command.wait(lambda: command.has_ended or command.signals, poll_seconds=_IDLE_SECONDS)
    if command.signals:
        roles = command.warn()
        command.wait_for_save(roles)
        # The other nodes' ranks may still be saving, and need this node's launcher for it.
        command.kill(spare=roles.launchers if roles.trainers else ())
        if (roles.trainers or roles.traps) and command.exit_codes[command.pid] == -signal.SIGKILL:
            # We killed the shell around the trainer. If this task failed, srun might kill the
            # others while they save. So exit with 0, and tell the batch script the truth by file.
            warned_file.touch()
            return 0
    if (code := command.exit_codes[command.pid]) < 0:
        _die_of(-code)
    return code


def _die_of(number: int) -> None:
    """Die of the same signal as the command, so that srun and sacct report it."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _refresh_files(settings: Mapping[str, str]) -> None:
    """Do on this node what the batch script has done on the job's first."""
    with ignoring(KeyError, OSError, GpuhpcError):  # a job of an earlier release names no task
        refresh(Task.read(Path(settings["task"])).files())
        refresh(Path(os.environ["GPUHPC_CHECKPOINT_DIR"]).rglob("*"))


def main(settings_text: str, action: str, *arguments: str) -> int:
    """Do one of the two actions that `bin/srun` asks for: "run" or "count-options"."""
    if action == "run":
        settings = json.loads(settings_text)
        if os.environ.get("SLURM_JOB_NUM_NODES") != "1":
            _refresh_files(settings)
        warning = signal.Signals[f"SIG{settings['signal']}"]
        return run_task(
            arguments, warning, Path(settings["warned_file"]), may_trace=settings["may_trace"]
        )
    count = count_options(arguments, subprocess.check_output(["srun", "--help"], text=True))
    print(count)
    return int(count is None)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
