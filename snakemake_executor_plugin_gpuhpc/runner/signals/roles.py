"""Decide which of a job's processes get the checkpoint signal, and which must be left running.

A handler for the signal is not enough. Data loader workers and other helpers have one too, and
they die of it or save a stale copy of the model. Launchers have one, and it kills their ranks.
So the trainer is the topmost process with a handler that is not a shell, a launcher or a mount.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...debug import ignoring
from .late_import import psutil
from .processes import (
    children,
    descendants,
    environment_of,
    foreground,
    has_handler,
    read_of_each_thread,
    read_proc,
)
from .traps import Trap, find_trap

CONTAINER_RUNTIMES = frozenset({"apptainer", "singularity"})
SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh"})
_LAUNCHERS = CONTAINER_RUNTIMES | {
    *("starter", "starter-suid", "appinit", "sinit"),  # what a container runtime turns into
    *("torchrun", "pt_elastic", "accelerate", "deepspeed"),
    *(name + kind for name in ("mpirun", "mpiexec") for kind in ("", ".mpich", ".openmpi")),
    *("mpiexec.hydra", "hydra_pmi_proxy"),
    *("orterun", "orted", "prterun", "prted"),
    *("timeout", "make", "conda", "mamba", "micromamba", "uv", "pixi"),
}
# A process of any name is a launcher if it sets one of these variables for its children.
_SET_FOR_TORCH_RANKS = frozenset({"TORCHELASTIC_RUN_ID", "CROSS_RANK"})  # torchrun, DeepSpeed
_SET_BY_LAUNCHERS = _SET_FOR_TORCH_RANKS | {
    *("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"),
    *("APPTAINER_CONTAINER", "SINGULARITY_CONTAINER"),
}
_FRAMEWORK_LIBRARIES = ("libtorch", "jaxlib", "libtensorflow", "libcuda.", "libamdhip")
_LOADER_WORKER = "pt_data_worker"
# PyTorch's threads for collectives and for gradients. A forked helper inherits no threads.
_TRAINING_THREADS = ("pt_nccl_", "pt_gloo_", "gloo_tcp_loop", "pt_autograd_")


class Roles:
    def __init__(
        self, trainers: Iterable[psutil.Process] = (), sruns: Iterable[psutil.Process] = ()
    ) -> None:
        self.trainers = list(trainers)
        self.sruns = list(sruns)  # Slurm starts their tasks, and signals them
        self.launchers: list[psutil.Process] = []
        self.shells: list[psutil.Process] = []
        self.traps: dict[psutil.Process, Trap] = {}  # by shell
        # The shells above a process that saves. Any other shell may be feeding it its data.
        self.waiting_shells: list[psutil.Process] = []

    @property
    def saving(self) -> list[psutil.Process]:
        """The processes that the job waits for after a warning."""
        return [*self.trainers, *self.sruns, *self.traps]

    @property
    def shells_to_pause(self) -> list[psutil.Process]:
        return self.waiting_shells if self.saving else self.shells

    def add(self, other: Roles) -> None:
        self.trainers += other.trainers
        self.sruns += other.sruns
        self.launchers += other.launchers
        self.shells += other.shells
        self.traps |= other.traps
        self.waiting_shells += other.waiting_shells


def find_roles(
    roots: Iterable[psutil.Process], number: signal.Signals, others: Sequence[signal.Signals] = ()
) -> Roles:
    """Classify these processes and their descendants by what the signal means to them.

    A shell that has no trap for the signal may have one for any of the `others`.
    """
    roles = Roles()
    for process in roots:
        with ignoring(psutil.Error):  # it has just ended
            roles.add(_roles_in_tree(process, number, others))
    return roles


def _roles_in_tree(
    process: psutil.Process, number: signal.Signals, others: Sequence[signal.Signals]
) -> Roles:
    name = process.name()
    if name == "srun":
        roles = find_roles(children(process), number, others)  # see allocation/relay.py
        roles.sruns = [process]
        return roles
    handles_signal = has_handler(process, number)
    is_shell = _is_shell(process)
    is_helper = name == _LOADER_WORKER or (handles_signal and _serves_fuse_mount(process))
    may_train = handles_signal and not (is_shell or is_helper or name in _LAUNCHERS)
    if may_train and not _acts_as_launcher(process):
        return _roles_of_trainer(process, number)
    below = find_roles(children(process), number, others)
    if may_train and not below.saving:  # what it has launched is only a tool
        return _roles_of_trainer(process, number)
    if is_shell:
        below.shells.append(process)
        if trap := find_trap(process, [number, *others]):
            runs_first = _runs_first(process, trap, below, number)
            below.traps[process] = trap._replace(savers=below.saving, runs_first=runs_first)
        if below.saving:
            below.waiting_shells.append(process)
    elif may_train or name in _LAUNCHERS:
        below.launchers.append(process)
    return below


def _runs_first(shell: psutil.Process, trap: Trap, below: Roles, number: signal.Signals) -> bool:
    """Tell whether the trap decides how the trainers below it are warned, as under plain sbatch."""
    # A rule that names another signal has no use for TERM but to clean up.
    cleans_up = trap.is_only_for_exit or trap.signal == signal.SIGTERM != number
    if cleans_up or below.sruns or below.launchers or below.traps or not below.trainers:
        return False
    return set(below.trainers).isdisjoint(foreground(shell))


def _roles_of_trainer(process: psutil.Process, number: signal.Signals) -> Roles:
    """Return this trainer, and those of its descendants that need the signal as well."""
    if not _has_loaded_framework(process):
        # It may be a script that only starts the real trainer. Its forks are still helpers.
        command = process.cmdline()
        below = find_roles((c for c in children(process) if _is_other_program(c, command)), number)
        return Roles(trainers=[process, *below.trainers], sruns=below.sruns)
    # Lightning's first rank passes TERM on to the others, which hang if they get it twice.
    if number == signal.SIGTERM and _is_training(process):
        return Roles(trainers=[process])
    ranks = (p for p in descendants(process) if _is_training(p) and has_handler(p, number))
    return Roles(trainers=[process, *ranks])


def _has_loaded_framework(process: psutil.Process) -> bool:
    mapped = read_proc(process.pid, "maps")
    return any(library in mapped for library in _FRAMEWORK_LIBRARIES)


def _is_other_program(child: psutil.Process, parents_command: list[str]) -> bool:
    with ignoring(psutil.Error):
        command = child.cmdline()
        return command != parents_command and "multiprocessing" not in " ".join(command)
    return False


def _is_training(process: psutil.Process) -> bool:
    return any(name.startswith(_TRAINING_THREADS) for name in read_of_each_thread(process, "comm"))


def _is_shell(process: psutil.Process) -> bool:
    # An executable script has its own name, and the interpreter only in its command line.
    return not SHELLS.isdisjoint([process.name(), *map(os.path.basename, process.cmdline()[:1])])


def _acts_as_launcher(process: psutil.Process) -> bool:
    """Tell whether the process has set a launcher's variable for one of its descendants."""
    # A program with a framework may run MPI or a container as a tool, and still be the trainer.
    names = _SET_FOR_TORCH_RANKS if _has_loaded_framework(process) else _SET_BY_LAUNCHERS
    not_inherited = names.difference(environment_of(process))
    return any(not_inherited.intersection(environment_of(p)) for p in descendants(process))


def _serves_fuse_mount(process: psutil.Process) -> bool:
    descriptors = Path(f"/proc/{process.pid}/fd")
    if os.access(descriptors, os.R_OK):  # not for a setuid program
        with ignoring(OSError):
            return any(os.readlink(path) == "/dev/fuse" for path in descriptors.iterdir())
    return False
