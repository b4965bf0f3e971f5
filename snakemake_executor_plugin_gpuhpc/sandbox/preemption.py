"""Make Slurm preempt one chosen job.

Slurm chooses the victim itself, and among similar jobs on a node it may choose any. So the
preempting job asks for a license or a core that only the chosen job holds.
"""

import re
import secrets
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from ..clock import tries
from ..slurm.hostlist import expand_names
from ..slurm.scontrol import parse_partitions
from .layout import fields_of
from .processes import Processes
from .programs import SandboxError
from .reservation import give_license, reserve_core
from .route_map import PREEMPTOR

_WAIT_SECONDS = 45
_JOB_FIELDS = ("JobArrayID", "State", "Partition", "QOS", "PreemptTime", "RestartCnt")


class _Outcome(Enum):
    PREEMPTED = "it was preempted"
    JOB_ENDED = "it ended first"
    FOUND_ROOM = "the preempting job found room without it"
    REFUSED = "Slurm refused the preempting job"
    TIMED_OUT = f"nothing happened within {_WAIT_SECONDS} s"


@dataclass(frozen=True)
class _Job:
    id: str
    state: str
    partition: str
    qos: str
    preempt_time: str
    restarts: str

    @property
    def is_being_preempted(self) -> bool:
        return self.preempt_time[:1].isdecimal()


@dataclass(frozen=True)
class Preemptor:
    run: Callable[..., str]
    processes: Processes
    environment: Mapping[str, str]
    options: Sequence[str]  # the sbatch options that let a job preempt others

    def preemptible_jobs(self) -> list[str]:
        running = [job for job in self._jobs().values() if job.state == "RUNNING"]
        return [job.id for job in self._only_preemptible(running) if not job.is_being_preempted]

    def preempt(self, job_id: str) -> None:
        job = self._check_victim(job_id)
        if job.is_being_preempted:
            return
        # If another job ends meanwhile, the wrong core may be reserved. The last try is not aimed.
        for is_aimed in (True, True, False):
            name = f"{PREEMPTOR}-{secrets.token_hex(4)}"
            outcome = self._try_once(job, name, is_aimed=is_aimed)
            if outcome is _Outcome.PREEMPTED:
                return
            self.run("scancel", f"--name={name}")
            if outcome is not _Outcome.FOUND_ROOM:
                break
        reason = self.processes.log_tail(name) if outcome is _Outcome.REFUSED else outcome.value
        raise SandboxError(f"Slurm did not preempt job {job.id}: {reason}.")

    def _check_victim(self, job_id: str) -> _Job:
        jobs = self._jobs()
        job = jobs.get(job_id)
        if job is None:
            tasks = [each for each in jobs if each.startswith(f"{job_id}_")]
            hint = f"it is an array; name one task, such as {tasks[0]}" if tasks else "no such job"
            raise SandboxError(f"cannot preempt job {job_id}: {hint}.")
        if job.state != "RUNNING":
            raise SandboxError(f"cannot preempt job {job_id}: it is {job.state}, not RUNNING.")
        if not self._only_preemptible([job]):
            raise SandboxError(
                f"cannot preempt job {job_id}: jobs in partition {job.partition} with QoS "
                f"{job.qos} are not preemptible. Give its rule preemptible=True."
            )
        return job

    def _only_preemptible(self, jobs: list[_Job]) -> list[_Job]:
        if not self.options:
            return []
        if "preempt/qos" in self.run("scontrol", "show", "config"):
            qos = re.split(r"[,\s]+", self.run("sacctmgr", "-nP", "show", "qos", "format=preempt"))
            return [job for job in jobs if job.qos in qos]
        partitions = parse_partitions(self.run("scontrol", "-ao", "show", "partition"))
        top_tier = max(partition.tier for partition in partitions)
        lower = {p.name for p in partitions if p.preempt_mode != "OFF" and p.tier < top_tier}
        return [job for job in jobs if job.partition in lower]

    def _try_once(self, job: _Job, name: str, *, is_aimed: bool) -> _Outcome:
        details = self.run("scontrol", "-d", "show", "job", job.id)
        allocation = re.search(r"\bNodes=(\S+) CPU_IDs=(\d+)", details)
        if allocation is None:
            return _Outcome.JOB_ENDED
        node = expand_names(allocation[1])[0]
        fields = fields_of(self.run("scontrol", "-o", "show", "node", node))
        cpus, threads = int(fields["cputot"]), int(fields["threadspercore"])
        core = int(allocation[2]) // threads
        # If it cannot be aimed, it asks for one more CPU than is free.
        demand, clean_up = f"--cpus-per-task={cpus - int(fields['cpualloc']) + 1}", ""
        if is_aimed and "reclaim_licenses" in self.run("scontrol", "show", "config"):
            if license_name := give_license(self.run, job.id):
                demand = f"--licenses={license_name}"
        elif is_aimed and (reservation := reserve_core(self.run, node, core, name)):
            demand = f"--reservation={reservation}"
            clean_up = f"; scontrol delete ReservationName={reservation} 2>/dev/null"
        salloc = (
            *("salloc", "--quiet", *self.options, f"--job-name={name}", f"--nodelist={node}"),
            # An earlier preempting job that waits for a grace time must not delay this one.
            *(demand, "--priority=TOP", "--mem=1", "--time=1", "true"),
        )
        script = shlex.join(salloc) + clean_up
        self.processes.start(name, ["/bin/sh", "-c", script], self.environment)
        outcomes = (self._outcome(job, name) for _ in tries(_WAIT_SECONDS, pause=0.1))
        return next(filter(None, outcomes), _Outcome.TIMED_OUT)

    def _outcome(self, before: _Job, name: str) -> _Outcome | None:
        # Look at salloc first: if it has ended, squeue already shows what it did to the job.
        salloc_has_ended = name not in self.processes.status().running
        job = self._jobs().get(before.id)
        if job is None:
            return _Outcome.JOB_ENDED
        if job.is_being_preempted or job.restarts != before.restarts or job.state == "PREEMPTED":
            return _Outcome.PREEMPTED
        if job.state not in ("RUNNING", "COMPLETING"):
            return _Outcome.JOB_ENDED
        if salloc_has_ended:
            return _Outcome.REFUSED if self.processes.log_tail(name) else _Outcome.FOUND_ROOM
        return None

    def _jobs(self) -> dict[str, _Job]:
        """Return all jobs by id, in the order in which they started."""
        columns = ",".join(f"{field}:|" for field in _JOB_FIELDS)
        rows = self.run("squeue", "-ahr", "--states=all", "--sort=S,i", f"--Format={columns}")
        jobs = (_Job(*row.split("|")[: len(_JOB_FIELDS)]) for row in rows.splitlines())
        return {job.id: job for job in jobs}
