"""Run one task of a submission. Arguments: its folder, the task's index, seconds already used."""

import contextlib
import json
import os
import shutil
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Any

from . import progress
from .environment import job_environment, own_job_id
from .task import EXIT_INTERRUPTED, EXIT_SLICE_ENDED, Task
from .warden import Warden


class Notices:
    """Tells the controller what happens here, so that it need not ask Slurm."""

    def __init__(self, folder: Path, index: str) -> None:
        variables = os.environ
        self.restart = int(variables.get("SLURM_RESTART_COUNT", "0"))
        self._stem = folder.parent.parent / "notices" / f"{folder.name}.{index}.{self.restart}"
        self.job_id = own_job_id(variables)
        self.node = variables.get("SLURM_JOB_NODELIST") or socket.gethostname()
        self._partition = variables.get("SLURM_JOB_PARTITION", "")

    def send(self, kind: str, **details: Any) -> None:
        about = {"job_id": self.job_id, "node": self.node, "partition": self._partition}
        draft = Path(f"{self._stem}.{kind}-draft")
        with contextlib.suppress(OSError):  # Slurm's record then has to do
            draft.write_text(json.dumps({**about, "time": time.time(), **details}))
            draft.rename(f"{self._stem}.{kind}")


def say(message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"gpuhpc: {message}", flush=True)


def main(folder: Path, index: str, seconds_used: int) -> int:
    began = time.monotonic() - seconds_used
    try:
        task = Task.read(folder / f"{index}.json")
    except FileNotFoundError:
        say("this submission was given up, so it does nothing")
        return EXIT_INTERRUPTED
    done = Path(task.done_file)
    if done.exists():
        say(f"{task.label} has already succeeded, and does not run again")
        Notices(folder, index).send("exit", exit_code=0)
        return 0

    notices = Notices(folder, index)
    notices.send("start")
    starts = task.earlier_starts + notices.restart
    for member in task.members:
        checkpoints = Path(member.checkpoint_dir)
        try:
            checkpoints.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            say(f"the checkpoint folder {checkpoints} cannot be made: {error.strerror}")
            notices.send("exit", exit_code=1)
            return 1
        starts = starts or int(any(checkpoints.iterdir()))  # from a run before this one
    os.environ.update(job_environment(task, starts, os.environ))
    now = time.strftime("%Y-%m-%d %H:%M:%S")
    say(f"{task.label}: job {notices.job_id} starts on {notices.node} at {now}, restart {starts}")

    def on_warning(warning: str) -> None:
        notices.send("warned", warning=warning)
        say(f"warning ({warning}): the program gets SIG{task.checkpoint_signal} and time to save")

    warden = Warden(task, on_warning, began + task.warn_after if task.warn_after else None)
    code = warden.run()
    if warden.warning:
        progress.doubt_latest(task, warden.warned_at)
        # With the done file there, a later copy has made these outputs while this node was away.
        if not done.exists() and (code == 0 or not task.keep_incomplete):
            _remove_outputs(task)
        code = EXIT_SLICE_ENDED if warden.warning == "slice" else EXIT_INTERRUPTED
    elif code == EXIT_SLICE_ENDED:
        code = 1  # the program's own, which must not pass for ours
    elif code == 0:
        with contextlib.suppress(OSError):
            done.touch()
    # From here on a signal changes nothing, and must not part the exit code from the notice.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    notices.send("exit", exit_code=code, warning=warden.warning, usage=warden.usage)
    _tidy_checkpoints(task, succeeded=code == 0)
    return code


def _remove_outputs(task: Task) -> None:
    for output in (output for member in progress.unfinished(task) for output in member.outputs):
        with contextlib.suppress(OSError):
            is_folder = os.path.isdir(output) and not os.path.islink(output)
            shutil.rmtree(output) if is_folder else os.unlink(output)


def _tidy_checkpoints(task: Task, *, succeeded: bool) -> None:
    """The parent holds this job's folders for every version of its code and inputs."""
    for member in task.members:
        folder = Path(member.checkpoint_dir)
        if succeeded:
            shutil.rmtree(folder.parent, ignore_errors=True)
        with contextlib.suppress(OSError):
            folder.rmdir()
            folder.parent.rmdir()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
