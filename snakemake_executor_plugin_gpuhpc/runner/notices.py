"""Report from inside a job: to its log, and in notice files that the run reads."""

import json
import os
import time
from pathlib import Path
from typing import Any

from ..debug import ignoring
from .environment import own_job_id, restart_count


class Notices:
    """Small files that tell the run what happens to the job, so that it need not ask Slurm."""

    def __init__(self, folder: Path, index: str) -> None:
        variables = os.environ
        self.restart = restart_count(variables)
        self._stem = folder.parent.parent / "notices" / f"{folder.name}.{index}.{self.restart}"
        self.job_id = own_job_id(variables)
        self.node = variables.get("SLURM_JOB_NODELIST") or os.uname().nodename
        self._partition = variables.get("SLURM_JOB_PARTITION", "")
        self._messages: list[str] = []  # a notice replaces the one before it, read or not

    def send(self, event: str, **details: Any) -> None:
        job = {"job_id": self.job_id, "node": self.node, "partition": self._partition}
        draft = Path(f"{self._stem}.{event}-draft")
        with ignoring(OSError):  # the run then learns of it from Slurm
            draft.write_text(json.dumps({**job, "time": time.time(), **details}))
            draft.rename(f"{self._stem}.{event}")

    def tell(self, message: str) -> None:
        """Write a message to the job's log and to Snakemake's."""
        say(message)
        self._messages.append(message)
        self.send("message", message="\n".join(self._messages))

    def is_unread(self, event: str) -> bool:
        """Tell whether the notice is still there. A listing makes NFS check its cache."""
        with ignoring(OSError):
            return f"{self._stem.name}.{event}" in os.listdir(self._stem.parent)
        return False


def say(message: str) -> None:
    """Write a line to the job's log."""
    with ignoring(OSError):
        print(f"gpuhpc: {message}", flush=True)
