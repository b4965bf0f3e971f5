"""What Slurm's settings say of one partition, account and QoS: may one enter, and on what terms."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..slurm.associations import Association
from ..slurm.qos import Limits, Qos
from ..slurm.scontrol import Partition
from .cluster import Cluster

_PLAIN_QOS = "normal"
# Each bounds one job, since a job cannot have more than its user, account or group.
_JOB_BOUNDS = ("maxtres", "maxtrespu", "maxtrespa", "grptres")


class Barrier(NamedTuple):
    topic: str
    reason: str


class Preemption(NamedTuple):
    by: str
    mode: str  # requeue, cancel or suspend
    grace_seconds: int


@dataclass(frozen=True)
class Door:
    """An account or QoS of None is not sent, and so is the user's default."""

    cluster: Cluster
    partition: Partition
    account: str | None = None
    qos: str | None = None

    @property
    def account_name(self) -> str | None:
        return self.account.lower() if self.account else self.cluster.default_account

    @property
    def association(self) -> Association | None:
        own = {a.partition: a for a in self.cluster.associations if a.account == self.account_name}
        return own.get(self.partition.name.lower()) or own.get(None)

    @property
    def qos_name(self) -> str | None:
        held = self.association
        if self.qos or held is None:
            return self.qos and self.qos.lower()
        return held.default_qos or (held.qos[0] if len(held.qos) == 1 else _PLAIN_QOS)

    @property
    def _job_qos(self) -> Qos:
        return self.cluster.qos.get(self.qos_name or "", Qos(""))

    def barrier(self) -> Barrier | None:
        """Read from the settings, since sbatch also accepts jobs that can never start."""
        partition, held, qos = self.partition, self.association, self.qos_name
        if partition.is_root_only:
            return Barrier("partitions", "only root may submit to it")
        if not partition.groups.admits(*self.cluster.groups):
            return Barrier(
                "partitions", f"it is for the groups {_listed(partition.groups.allowed)}"
            )
        if self.cluster.enforces("associations") and self.account_name and held is None:
            return Barrier("account", f"you cannot charge account {self.account_name} there")
        lineage = (self.account_name or "", *(held.parents if held else ()))
        if self.account_name and not partition.accounts.admits(*lineage):
            return Barrier("account", f"it does not admit account {self.account_name}")
        if self.qos and self.cluster.qos and qos not in self.cluster.qos:
            return Barrier("qos", f"there is no QoS {qos}; there are {_listed(self.cluster.qos)}")
        if self.cluster.enforces("qos") and held and qos not in held.qos:
            return Barrier("qos", f"account {held.account} has QoS {_listed(held.qos)}, not {qos}")
        if qos and not partition.qos_gate.admits(qos):
            return Barrier("qos", f"it does not admit QoS {qos}")
        return None

    def limits(self, gres_type: str | None = None) -> dict[str, int]:
        """By the site file's keys. A limit of 0 admits no job."""
        partition, flags, set_for_jobs = self.partition, self._job_qos.flags, self._limits()

        def bounds(resource: str, *more: str) -> list[int | None]:
            return [set_for_jobs.get((name, resource)) for name in (*_JOB_BOUNDS, *more)]

        def unless(flag: str, limit: int | None) -> int | None:
            return None if flag in flags else limit

        most = {
            "max_time": [
                set_for_jobs.get(("maxwall", "")),
                unless("partitiontimelimit", partition.max_minutes),
            ],
            "max_gpus": bounds("gres/gpu") + bounds(f"gres/gpu:{gres_type}".lower()),
            "max_nodes": [*bounds("node"), unless("partitionmaxnodes", partition.max_nodes)],
            "max_cores": [*bounds("cpu", "maxtrespernode"), partition.max_cores],
            "max_ram": [*bounds("mem", "maxtrespernode"), partition.max_ram_mib],
            "max_submit": [set_for_jobs.get(("maxsubmitpu", ""))],
        }
        limits = {
            key: min(known)
            for key, values in most.items()
            if (known := [value for value in values if value is not None])
        }
        fewest_nodes = max(
            set_for_jobs.get(("mintres", "node"), 0),
            unless("partitionminnodes", partition.min_nodes) or 0,
        )
        if fewest_nodes > 1:
            limits["min_nodes"] = fewest_nodes
        if fewest_gpus := set_for_jobs.get(("mintres", "gres/gpu")):
            limits["min_gpus"] = fewest_gpus
        return limits

    @property
    def account_submit_limit(self) -> int | None:
        return self._limits().get(("maxsubmit", ""))

    def _limits(self) -> Limits:
        """For each limit, the first that sets it decides: partition's QoS, job's QoS, account."""
        if not self.cluster.enforces("limits"):
            return {}
        layers = [self.cluster.qos.get(self.partition.qos or "", Qos("")), self._job_qos]
        if "overpartqos" in self._job_qos.flags:
            layers.reverse()
        own = self.association.limits if self.association else {}
        merged = {**own, **layers[1].limits, **layers[0].limits}
        return {(name, resource.lower()): n for (name, resource), n in merged.items()}

    def preemption(self) -> Preemption | None:
        """A PreemptMode alone proves nothing: something must also outrank these jobs."""
        cluster, partition, qos = self.cluster, self.partition, self._job_qos
        plugin = cluster.config.get("PreemptType", "")
        if plugin.endswith("partition_prio"):
            own = {node.name for node in cluster.members[partition.name]}
            rivals = [
                f"partition {other.name}"
                for other in cluster.partitions.values()
                if other.tier > partition.tier
                and any(node.name in own for node in cluster.members[other.name])
            ]
            modes, grace = partition.preempt_mode, partition.grace_seconds
        elif plugin.endswith("qos"):
            rivals = [f"QoS {q.name}" for q in cluster.qos.values() if qos.name in q.preempts]
            modes = qos.preempt_mode or cluster.config.get("PreemptMode", "")
            grace = qos.grace_seconds
        else:
            return None
        mode = next((m for m in ("requeue", "cancel", "suspend") if m in modes.lower()), None)
        return Preemption(rivals[0], mode, grace) if rivals and mode else None


def other_qos(door: Door) -> list[str]:
    """Those worth trying besides the default. Without sacctmgr, only the partition names any."""
    held = door.association
    names = held.qos if held else door.partition.qos_gate.allowed
    return [name for name in names if name != door.qos_name]


def why_passed_over(cluster: Cluster, partition: Partition) -> str | None:
    """Reasons not to send a workflow's jobs there, whatever the account."""
    if partition.is_hidden:
        return "it is hidden"
    if partition.needs_reservation:
        return "it needs a reservation"
    if partition.state == "INACTIVE":
        return "it is inactive"
    if not cluster.members[partition.name]:
        return "it has no nodes"
    barrier = Door(cluster, partition).barrier()
    return barrier.reason if barrier and barrier.topic == "partitions" else None


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
