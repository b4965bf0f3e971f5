"""Make Slurm's commands inside a task act on that task alone. `bin/stand-in` runs this module."""

import os
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Mapping, Sequence

from ...debug import ignoring
from ...errors import GpuhpcError
from ...protocol.notices import StopWarning
from ...protocol.task import Task
from .. import own_code
from ..quick_exit import run_and_exit
from . import srun_task
from .share import Share

COMMAND_VARIABLE = "GPUHPC_STEP_COMMAND"
_VALUE_IS_NO_JOB = re.compile(r"(?!(--)?(jobs?|jobid|dependency)=)[\w-]+=", re.IGNORECASE)
_ONLY_READ = {"show", "listpids", "liststeps", "write"}  # among scontrol's commands


def environment(task: Task, inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that put the stand-ins first, for a task that needs any of them."""
    share = Share.of(inherited)
    is_needed = task.may_save or len(task.members) > 1 or share.job_id != share.address
    if not (is_needed and "PATH" in inherited and shutil.which("srun")):
        return {}
    return {
        "PATH": f"{own_code.BIN}:{inherited['PATH']}",
        COMMAND_VARIABLE: shlex.join(own_code.command(__name__)),
        srun_task.VARIABLE: srun_task.settings_of(task),
    }


def main(command: str, arguments: list[str]) -> int:
    share = Share.of(os.environ)
    variables = {**os.environ}
    if share.has_neighbours:
        variables |= dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), share.allocation_id)
    if command == "srun":
        from . import srun  # every job imports this module, and few run srun

        command, *arguments = srun.command_line(arguments, variables, share)
    elif share.has_other_id:
        if share.has_neighbours and not share.has_ranks:
            rest = _stop_alone(command, arguments, share)
            if rest is None:
                return 0
            arguments = rest
        own = re.compile(rf"(^-j|^|[=:,]){share.job_id}(?![\w])")
        arguments = [
            word if _VALUE_IS_NO_JOB.match(word) else own.sub(rf"\g<1>{share.address}", word)
            for word in arguments
        ]
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command, [command, *arguments], variables)
    except OSError as error:
        raise GpuhpcError(f"{command} cannot be run: {error.strerror}") from None


def _stop_alone(command: str, arguments: Sequence[str], share: Share) -> list[str] | None:
    """Carry out a cancellation or a requeue of the task. Return what is left for Slurm, if any."""
    whole_job = re.compile(rf"(?<![\w.]){share.job_id}(?![\w.])")  # and not one of its steps
    words = [word for word in arguments if not word.startswith("-")]
    action = words.pop(0).lower() if command == "scontrol" and words else command
    is_harmless = command not in ("scancel", "scontrol") or action in _ONLY_READ
    if is_harmless or not any(map(whole_job.search, words)):
        return list(arguments)
    has_signal = any(re.match(r"-\w*s|--si", word) for word in arguments)
    if has_signal or action not in ("scancel", "requeue"):
        raise GpuhpcError(
            f"`{shlex.join([command, *arguments])}` would also act on the other jobs of Slurm job "
            f"{share.address}. Take the rule out of its group, or use --gpuhpc-no-packs."
        )
    share.request_file.write_text(StopWarning.CANCEL if action == "scancel" else action)
    # If its owner is gone, all of the allocation is being stopped, and Slurm can be asked.
    with ignoring(ProcessLookupError):
        os.kill(share.owner, signal.SIGCHLD)  # which only wakes it
        others = [each for word in words for each in word.split(",") if not whole_job.search(each)]
        return [*([action] if command == "scontrol" else []), *others] if others else None
    return list(arguments)


if __name__ == "__main__":
    sys.stdout = sys.stderr  # the program may be reading the command's output
    run_and_exit(lambda: main(sys.argv[1], sys.argv[2:]))
