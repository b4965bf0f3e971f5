"""Make Slurm preempt one chosen job.

Slurm picks its victims itself, and among like jobs on a node it may pick any. So the preemptor
runs in a reservation of a single core that the chosen job holds: no other victim makes room for it.
"""

import re
import secrets
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..slurm.hostlist import expand_names
from .layout import fields_of
from .programs import SandboxError, wait_for
from .reservation import CoreReserver

JOB_NAME = "sandbox-preemptor"
_BEGIN_SECONDS = 45
_PREEMPTED = "preempted"
_ENDED = "it ended first"
_FOUND_ROOM = "the preemptor found room without it"
_JOB_FIELDS = ("JobArrayID", "State", "Partition", "QOS", "PreemptTime", "RestartCnt")


@dataclass(frozen=True)
class _Job:
    id: str
    state: str
    partition: str
    qos: str
    preempt_time: str
    restarts: str

    @property
    def is_warned(self) -> bool:
        return self.preempt_time[:1].isdecimal()


class Preemption:
    def __init__(
        self,
        run: Callable[..., str],
        run_in_background: Callable[[str, str], Callable[[], str | None]],
        options: Sequence[str],
    ) -> None:
        """`run_in_background(name, script)` gives a probe: the script's output once it ends."""
        self._run = run
        self._run_in_background = run_in_background
        self._options = options

    def candidates(self) -> list[str]:
        is_preemptible = self._preemptible_test()
        running = (job for job in self._jobs() if job.state == "RUNNING" and not job.is_warned)
        return [job.id for job in running if is_preemptible(job)]

    def preempt(self, job_id: str) -> None:
        job = self._victim(job_id)
        if job.is_warned:
            return
        # A job that ends meanwhile shifts the cores. The last try does without a reservation.
        for pinned in (True, True, False):
            result = self._send_preemptor(job, pinned=pinned)
            if result != _FOUND_ROOM:
                break
        if result != _PREEMPTED:
            raise SandboxError(f"Slurm did not preempt job {job.id}: {result}.")

    def _victim(self, job_id: str) -> _Job:
        job = self._find(job_id)
        if job is None:
            tasks = [job.id for job in self._jobs() if job.id.startswith(f"{job_id}_")]
            hint = f"it is an array; name one task, such as {tasks[0]}" if tasks else "no such job"
            raise SandboxError(f"job {job_id} is not running: {hint}.")
        if job.state != "RUNNING":
            raise SandboxError(f"job {job_id} is not running: it is {job.state}.")
        if not self._preemptible_test()(job):
            raise SandboxError(
                f"job {job_id} is not preemptible: nothing here outranks partition "
                f"{job.partition} with QoS {job.qos}. Give its rule preemptible=True."
            )
        return job

    def _preemptible_test(self) -> Callable[[_Job], bool]:
        if not self._options:
            return lambda job: False
        if "preempt/qos" in self._run("scontrol", "show", "config"):
            listed = self._run("sacctmgr", "-nP", "show", "qos", "format=preempt")
            victims = set(re.split(r"[,\s]+", listed))
            return lambda job: job.qos in victims
        lines = self._run("scontrol", "-ao", "show", "partition").splitlines()
        partitions = {fields["partitionname"]: fields for fields in map(fields_of, lines)}
        top_tier = max(int(fields["prioritytier"]) for fields in partitions.values())
        outranked = {
            name
            for name, fields in partitions.items()
            if fields["preemptmode"] != "OFF" and int(fields["prioritytier"]) < top_tier
        }
        return lambda job: job.partition in outranked

    def _send_preemptor(self, job: _Job, *, pinned: bool) -> str:
        details = self._run("scontrol", "-d", "show", "job", job.id)
        held = re.search(r"\bNodes=(\S+) CPU_IDs=(\d+)", details)
        if held is None:
            return _ENDED
        node = expand_names(held[1])[0]
        shape = fields_of(self._run("scontrol", "-o", "show", "node", node))
        threads = int(shape["threadspercore"])
        reserver = CoreReserver(self._run, node, int(shape["cputot"]) // threads)
        name = f"{JOB_NAME}-{secrets.token_hex(4)}"
        reservation = reserver.reserve(name, int(held[2]) // threads) if pinned else None
        if reservation:
            demand = f"--reservation={reservation}"
        else:
            demand = f"--cpus-per-task={int(shape['cputot']) - int(shape['cpualloc']) + 1}"
        preemptor = (
            *("salloc", "--quiet", *self._options, f"--job-name={name}", f"--nodelist={node}"),
            # An earlier preemptor that waits out a grace time must not hold this one up.
            *(demand, "--priority=TOP", "--mem=1", "--time=1", "true"),
        )
        release = f"scontrol delete ReservationName={reservation}" if reservation else ":"
        ended = self._run_in_background(name, f"{shlex.join(preemptor)}; {release} 2>/dev/null")

        def outcome() -> str | None:
            said = ended()
            now = self._find(job.id)
            if now and (now.is_warned or now.restarts != job.restarts or now.state == "PREEMPTED"):
                return _PREEMPTED
            if now is None or now.state not in ("RUNNING", "COMPLETING"):
                return _ENDED
            return None if said is None else said or _FOUND_ROOM

        result = wait_for(outcome, _BEGIN_SECONDS, pause=0.1)
        if result != _PREEMPTED:
            self._run("scancel", f"--name={name}")
        return result or f"nothing happened within {_BEGIN_SECONDS} s"

    def _find(self, job_id: str) -> _Job | None:
        return next((job for job in self._jobs() if job.id == job_id), None)

    def _jobs(self) -> list[_Job]:
        columns = ",".join(f"{field}:|" for field in _JOB_FIELDS)
        rows = self._run("squeue", "-ahr", "--states=all", "--sort=S,i", f"--Format={columns}")
        return [_Job(*row.split("|")[: len(_JOB_FIELDS)]) for row in rows.splitlines()]
