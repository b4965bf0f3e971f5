"""Detect the start of grace time, which Slurm signals to job steps but not to the batch script."""

import os
import select
import subprocess

from ..environment import for_own_commands

STEP_NAME = "gpuhpc-sentinel"
_SCRIPT = 'trap "echo warned; exit" TERM USR1 USR2; read _'
_STOP_TIMEOUT_SECONDS = 2


class Sentinel:
    """An idle step that prints a line when it is signalled. If srun fails, the job runs on."""

    def __init__(self) -> None:
        node = os.environ.get("SLURMD_NODENAME")
        argv = [
            *("srun", "--overlap", "--nodes=1", "--ntasks=1", "--cpus-per-task=1", "--gres=none"),
            *("--mpi=none", "--cpu-bind=none", "--quiet", f"--job-name={STEP_NAME}"),
            "--resv-ports=0",  # or it would hold MPI ports that the rule's own step needs
            *([f"--nodelist={node}"] if node else []),
            *("/bin/sh", "-c", _SCRIPT),
        ]
        self.process = subprocess.Popen(
            argv,
            env=for_own_commands(),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._is_listening = True

    def descriptors(self) -> list[int]:
        """Return the file descriptors that become readable at a warning."""
        assert self.process.stdout
        return [self.process.stdout.fileno()] if self._is_listening else []

    def was_warned(self) -> bool:
        for descriptor in select.select(self.descriptors(), [], [], 0)[0]:
            output = os.read(descriptor, 4096)
            self._is_listening = bool(output)
            return b"warned" in output
        return False

    def stop(self) -> bool:
        """End the step, and tell whether it was warned. The rule's step may have got it first."""
        try:
            output, _ = self.process.communicate(timeout=_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired as timeout:
            output = timeout.output or b""
            self.process.terminate()
        return b"warned" in output
