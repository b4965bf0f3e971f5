"""Make Slurm preempt one chosen job."""

from collections.abc import Callable, Sequence

from .layout import expand_names, fields_of
from .programs import SandboxError, wait_for

JOB_NAME = "sandbox-preemptor"


class Preemption:
    def __init__(self, run: Callable[..., str], options: Sequence[str]) -> None:
        self._run = run
        self._options = options

    def candidates(self) -> list[str]:
        return []

    def preempt(self, job_id: str) -> None:
        job = fields_of(self._run("scontrol", "-o", "show", "job", job_id))
        if job["jobstate"] != "RUNNING":
            raise SandboxError(f"job {job_id} is {job['jobstate']}, not running.")
        node = expand_names(job["nodelist"])[0]
        self._run(
            *("sbatch", *self._options, f"--job-name={JOB_NAME}", f"--nodelist={node}"),
            *("--exclusive", "--time=1", "--output=/dev/null", "--chdir=/", "--wrap=true"),
        )

        def begun() -> bool:
            now = fields_of(self._run("scontrol", "-o", "show", "job", job_id))
            return now["jobstate"] != "RUNNING" or now["preempttime"] != "None"

        if not wait_for(begun, 30):
            raise SandboxError(f"Slurm did not preempt job {job_id}.")
