"""What is known about one Snakemake job.

These classes are also the format of the journal. Never rename a field or change a stored value;
only add fields, with defaults.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from ..protocol.notices import StopWarning
from ..protocol.task import label_of


class Phase(StrEnum):
    """Where a job is in its life. Only `lifecycle` changes it."""

    WAITING = "waiting"  # to be submitted; no copy of it can run
    SUBMITTING = "submitting"  # sbatch was called, and the job may exist
    ACTIVE = "active"  # pending or running in Slurm
    STOPPING = "stopping"  # being cancelled; `after_stop` is its phase once it has left Slurm
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


CLOSED = frozenset({Phase.SUCCEEDED, Phase.FAILED, Phase.CANCELLED})
IN_SLURM = frozenset({Phase.SUBMITTING, Phase.ACTIVE, Phase.STOPPING})


class Cause(StrEnum):
    """Why a job failed, where `Record.end_state` does not say enough."""

    KILLED = "killed"  # by SIGKILL, often for using too much memory
    REFUSED = "refused"  # by sbatch; see `Record.refusals`


class RunOutcome(StrEnum):
    NONE = ""  # not known yet
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"  # or requeued, or its node failed
    SLICE = "slice"  # its time slice ended


@dataclass(frozen=True)
class Refusal:
    """An error from sbatch, and the options that it was given."""

    message: str
    options: str


@dataclass
class Run:
    """One start on a node. A requeue begins another."""

    node: str = ""
    partition: str = ""
    start: float | None = None
    end: float | None = None
    state: str = ""  # Slurm's, once it has been seen
    warning: StopWarning = StopWarning.NONE
    exit_code: int | None = None  # from the job's exit notice
    program_exit_code: int | None = None  # if it was one of gpuhpc's own, and so became 1
    outcome: RunOutcome = RunOutcome.NONE
    usage: dict[str, Any] = field(default_factory=dict)
    saved: bool | None = None  # whether it wrote a checkpoint after the warning; None if unknown
    saved_file: str = ""
    checkpoint_time: float | None = None  # of its latest checkpoint before the warning
    lost_seconds: float | None = None  # the work that an interruption undid, once that is known
    has_step_ended: bool = False  # in a pack
    wants_requeue: bool = False  # its program asked its dispatcher for that

    def seconds(self, now: float) -> float:
        return max(0.0, (self.end or now) - self.start) if self.start else 0.0


@dataclass
class Submission:
    """One sbatch job, one task of an array, or one step of a pack."""

    token: str  # random; it is in the job's name and in the path of its script
    index: int | None = None  # among the jobs of its sbatch call, if there are several
    sent: float = 0.0  # when sbatch was called
    job_id: str | None = None
    cluster: str | None = None
    route: str = ""
    partition: str | None = None
    qos: str | None = None
    preemptible: bool | None = None
    node_classes: tuple[str, ...] = ()
    model: str | None = None
    gpus: int = 0
    nodes: int = 1
    cores: int = 1  # over all nodes
    mem_mib: int | None = None  # for each node
    minutes: int | None = None
    is_last_slice: bool = True
    state: str = ""  # Slurm's, as last seen
    reason: str = ""  # Slurm's reason for keeping it pending
    expected_start: int | None = None
    restarts: int = 0
    runs: dict[int, Run] = field(default_factory=dict)  # by Slurm's restart count
    moved_from: str = ""  # the working directory that it was sent from, if that has been renamed
    refusal: str = ""  # after an unclear reply from sbatch: why it fails if no job is found
    pack_size: int = 0  # the jobs in its Slurm job, if it runs as a step of a pack
    pack: int | None = None  # the pack's index in its array
    is_withdrawn: bool = False  # its pack has been told not to run it

    @property
    def array_index(self) -> int | None:
        return self.pack if self.pack_size else self.index

    @property
    def latest_run(self) -> Run | None:
        """The run since the last requeue, if anything is known about it."""
        return self.runs.get(self.restarts)

    def run(self, restart: int | None = None) -> Run:
        """Return the run with this restart count, by default the latest. Add it if it is new."""
        return self.runs.setdefault(self.restarts if restart is None else restart, Run())


@dataclass
class Record:
    """One attempt at a Snakemake job or group, with all of its submissions."""

    id: str
    rule: str
    wildcards: dict[str, str] = field(default_factory=dict)
    members: dict[str, str] = field(default_factory=dict)  # Snakemake job -> digest of its work
    versions: dict[str, dict[str, Any]] = field(default_factory=dict)  # the same, by rerun trigger
    outputs: list[str] = field(default_factory=list)  # digests of their paths
    inputs: list[str] | None = None  # the same, for the inputs that other jobs make
    hardware: dict[str, str] = field(default_factory=dict)  # in a group: digests of members' GPUs
    fingerprint: str = ""  # of all members' code, parameters and inputs
    request_digest: str = ""
    is_group: bool = False
    member_names: list[tuple[str, dict[str, str]]] = field(default_factory=list)  # in a group
    attempt: int = 1
    retries: int = 0  # how many Snakemake gives it
    detached_run: str = ""  # the token of the one that follows it
    is_forced: bool = False  # it has started without the checkpoints of earlier runs
    log: str = ""
    rule_logs: list[str] = field(default_factory=list)  # the rule's own `log:` files
    created: float = 0.0
    resumable: bool = False
    runtime: int | None = None  # minutes, over all slices
    min_gpu_mem_mib: int | None = None  # set after an earlier attempt ran out of GPU memory

    phase: Phase = Phase.WAITING
    after_stop: Phase = Phase.CANCELLED
    ended: float | None = None
    end_state: str = ""  # Slurm's state behind a failure
    reason: str = ""  # why it failed or is being stopped, for people only; it follows the label
    cause: Cause | None = None
    cancelled_by_name: bool = False  # so it is not retried, and the other jobs go on
    refusals: list[Refusal] = field(default_factory=list)
    gpu_memory_error: str | None = None  # from its logs; None until they have been read
    budget: int = 0  # how many preemption retries it may have
    preemptions: int = 0
    avoids_preemption: bool = False
    slices: int = 0
    sliced_seconds: float = 0.0
    earlier_starts: int = 0  # before the current submission
    is_inherited: bool = False  # submitted by an earlier Snakemake, and not seen alive since
    doubts: int = 0  # how many polls in a row were inconclusive
    doubted_since: float = 0.0  # the time of the first of them
    submissions: list[Submission] = field(default_factory=list)

    @property
    def current(self) -> Submission:
        return self.submissions[-1]

    @property
    def runs(self) -> list[Run]:
        """All of its starts, the oldest first."""
        return [run for each in self.submissions for _, run in sorted(each.runs.items())]

    @property
    def keys(self) -> list[str]:
        """Its members and outputs. Records that share one must not be in Slurm together."""
        return [*self.members, *self.outputs]

    @property
    def label(self) -> str:
        return label_of(self.rule, self.wildcards)

    def is_of_same_detached_run(self, other: "Record") -> bool:
        return bool(self.detached_run) and self.detached_run == other.detached_run

    @property
    def minutes_left(self) -> int | None:
        return self.runtime and max(1, -(-int(self.runtime * 60 - self.sliced_seconds) // 60))


def task_name(record: Record) -> str:
    """Return how the names of the current submission's notices begin."""
    return f"{record.current.token}.{record.current.index or 0}"
