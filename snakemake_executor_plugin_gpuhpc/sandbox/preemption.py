"""Make Slurm preempt one chosen job.

Slurm picks its victims itself, and among like jobs on a node it may pick any. So the preemptor
runs in a reservation of a single core that the chosen job holds: no other victim makes room for it.
"""

import contextlib
import re
import secrets
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..slurm.hostlist import expand_names
from .config import current_user
from .layout import fields_of
from .programs import SandboxError, wait_for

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
        # Should a Slurm place reservations otherwise, the second try does without one.
        for pinned in (True, False):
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
        core = int(held[2]) // int(shape["threadspercore"])
        name = f"{JOB_NAME}-{secrets.token_hex(4)}-{core}"
        if pinned and self._reserve_core(name, node, core):
            demand = f"--reservation={name}"
        else:
            demand = f"--cpus-per-task={int(shape['cputot']) - int(shape['cpualloc']) + 1}"
        preemptor = (
            *("salloc", "--quiet", *self._options, f"--job-name={name}", f"--nodelist={node}"),
            # An earlier preemptor that waits out a grace time must not hold this one up.
            *(demand, "--priority=TOP", "--mem=1", "--time=1", "true"),
        )
        ended = self._run_in_background(
            name, f"{shlex.join(preemptor)}; scontrol delete ReservationName={name} 2>/dev/null"
        )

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

    def _reserve_core(self, name: str, node: str, core: int) -> bool:
        """A reservation cannot name a core but gets the lowest, so a filler takes those below."""
        below = set(range(core)) - self._reserved_cores(node)
        filler = f"{name}-filler"
        try:
            with contextlib.ExitStack() as undo:
                if below:
                    self._reserve(filler, node, len(below))
                    undo.callback(self._run, "scontrol", "delete", f"ReservationName={filler}")
                self._reserve(name, node, 1)
        except SandboxError:
            return False
        return True

    def _reserve(self, name: str, node: str, cores: int) -> None:
        self._run(
            *("scontrol", "create", "reservation", f"ReservationName={name}", f"Nodes={node}"),
            *(f"CoreCnt={cores}", f"Users={current_user()}", "StartTime=now", "Duration=1-0"),
            "Flags=IGNORE_JOBS",
        )

    def _reserved_cores(self, node: str) -> set[int]:
        """Those of preemptors that wait out a grace time. Slurm does not say; their names do."""
        lines = self._run("scontrol", "-o", "show", "reservation").splitlines()
        here = (fields for fields in map(fields_of, lines) if fields.get("nodes") == node)
        names = (re.fullmatch(rf"{JOB_NAME}-\w+-(\d+)", each["reservationname"]) for each in here)
        return {int(name[1]) for name in names if name}

    def _find(self, job_id: str) -> _Job | None:
        return next((job for job in self._jobs() if job.id == job_id), None)

    def _jobs(self) -> list[_Job]:
        columns = ",".join(f"{field}:|" for field in _JOB_FIELDS)
        rows = self._run("squeue", "-ahr", "--states=all", "--sort=S,i", f"--Format={columns}")
        return [_Job(*row.split("|")[: len(_JOB_FIELDS)]) for row in rows.splitlines()]
