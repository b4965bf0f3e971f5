"""The Sandbox class: start a private Slurm, use it, inject failures, and remove it."""

import json
import os
import re
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from ..debug import ignoring
from ..slurm.commands import Commands
from ..slurm.variables import clean_environment, without_sbatch_defaults
from .config import SLURM_CONF
from .daemons import Daemons
from .layout import Layout
from .preemption import Preemptor
from .processes import Processes
from .programs import SandboxError, find_programs

_LAYOUT_FILE = "gpuhpc-sandbox.json"
_PREFIX = "gpuhpc-"
# The path of a unix socket has at most 107 bytes, and Slurm puts a node's name in it twice.
_LONGEST_PARENT = 12
_STOPPABLE = {"slurmctld": Daemons.start_slurmctld, "slurmdbd": Daemons.start_slurmdbd}


class Sandbox:
    """A private Slurm. It ends with the process that started it, unless that calls `detach`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._processes: Processes | None = None

    @classmethod
    def attach(cls, slurm_conf: str | Path) -> Self:
        """Connect to a sandbox that another process started. Refuse any other slurm.conf."""
        directory = Path(slurm_conf).absolute().parent
        with ignoring(OSError, ValueError):
            is_sandbox = Path(slurm_conf).name == SLURM_CONF and directory.name.startswith(_PREFIX)
            if is_sandbox and directory.stat().st_uid == os.getuid():
                saved = (directory / _LAYOUT_FILE).read_bytes()
                sandbox = cls(TypeAdapter(Layout).validate_json(saved))
                sandbox._processes = Processes(directory)
                return sandbox
        raise SandboxError(f"{slurm_conf} is not the slurm.conf of a running sandbox of yours.")

    @classmethod
    def running(cls) -> list[Self]:
        """Return this user's running sandboxes, whichever process started them."""
        sandboxes = []
        for slurm_conf in sorted(_parent_directory().glob(f"{_PREFIX}*/{SLURM_CONF}")):
            with ignoring(SandboxError):
                sandbox = cls.attach(slurm_conf)
                sandbox._started.status()  # fails if the sandbox has died
                sandboxes.append(sandbox)
        return sandboxes

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def directory(self) -> Path:
        return self._started.directory

    @property
    def environment(self) -> dict[str, str]:
        """This process's environment, changed so that Slurm's commands reach only this sandbox."""
        inherited = without_sbatch_defaults(clean_environment(os.environ))
        if any(self.directory.glob("bin/*")):
            inherited["PATH"] = f"{self.directory}/bin:{inherited.get('PATH', os.defpath)}"
        return {
            **{name: value for name, value in inherited.items() if not name.startswith("SLURM_")},
            "SLURM_CONF": str(self.directory / SLURM_CONF),
        }

    def start(self) -> Self:
        """Start the sandbox, and return when every node accepts jobs."""
        if self._processes:
            raise SandboxError("the sandbox is already running.")
        find_programs()
        self._processes = Processes(Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_parent_directory())))
        try:
            self._processes.start_subreaper()
            (self.directory / _LAYOUT_FILE).write_text(json.dumps(asdict(self.layout), indent=2))
            self._daemons().start_all(self.layout)
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        """End every daemon and job, and remove the folder."""
        processes, self._processes = self._processes, None
        if processes:
            processes.stop_all()
            shutil.rmtree(processes.directory, ignore_errors=True)

    @property
    def is_detached(self) -> bool:
        return self._started.status().detached

    def detach(self) -> None:
        """Let the sandbox outlive this process."""
        self._started.detach()

    def run(self, *argv: str) -> str:
        """Run a command and return its standard output. Raise SandboxError if it fails."""
        reply = Commands(self.environment).run(argv, for_job={})
        if reply.code != 0:
            message = (reply.stderr or reply.stdout).strip() or f"exit code {reply.code}"
            raise SandboxError(f"{argv[0]} failed: {message}")
        return reply.stdout

    def preemptible_jobs(self) -> list[str]:
        """Return the ids of the running jobs that can be preempted, the oldest first."""
        return self._preemptor().preemptible_jobs()

    def preempt(self, job_id: str | int) -> None:
        """Preempt a job. Return when Slurm has begun, which is before any grace time is over."""
        self._preemptor().preempt(str(job_id))

    def fail_node(self, name: str) -> None:
        self.run("scontrol", "update", f"NodeName={name}", "State=DOWN", "Reason=sandbox")

    def resume_node(self, name: str) -> None:
        self.run("scontrol", "update", f"NodeName={name}", "State=RESUME")

    def stop_daemon(self, name: str) -> None:
        """Stop slurmctld or slurmdbd to imitate an outage. Jobs keep running; no state is lost."""
        self._started.stop(_check_stoppable(name))

    def start_daemon(self, name: str) -> None:
        _STOPPABLE[_check_stoppable(name)](self._daemons())

    @property
    def _started(self) -> Processes:
        if self._processes is None:
            raise SandboxError("the sandbox is not running.")
        return self._processes

    def _daemons(self) -> Daemons:
        return Daemons(self._started, Commands(self.environment))

    def _preemptor(self) -> Preemptor:
        return Preemptor(self.run, self._started, self.environment, self.layout.preemptor)


def _check_stoppable(name: str) -> str:
    if name not in _STOPPABLE:
        raise SandboxError(f"cannot stop or start {name!r}: use {' or '.join(_STOPPABLE)}.")
    return name


def _parent_directory() -> Path:
    parent = tempfile.gettempdir()
    suits_slurm = len(parent) <= _LONGEST_PARENT and re.fullmatch(r"[\w/.-]+", parent, re.ASCII)
    return Path(parent if suits_slurm else "/tmp")
