"""Tell a limit that keeps a job out for good from one that other jobs are using up for now.

Slurm gives the same reason for both, and a pending job's reason may be old. So this compares the
job with the limit itself. Whatever Slurm does not show counts in favour of waiting.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache, partial

from ...slurm import assoc_mgr
from ...slurm.assoc_mgr import Fields, Limit, limits_in, name_in
from ...slurm.associations import Association, query_associations, query_default_account, user_name
from ...slurm.commands import Commands
from ...slurm.qos import query_limit_factor, query_qos
from ...slurm.scontrol import Partition, query_config, query_partitions
from ...slurm.squeue import Demand
from ...slurm.states import is_permanent_reason

# A word in Slurm's reason gives each part of the limit's name. The first match decides.
_SCOPES = {
    "^(Assoc|QOS)Grp": "Grp{}",
    "^AssocMax(Jobs|Submit)": "Max{}",
    "PerUser": "Max{}PU",
    "PerAccount": "Max{}PA",
}
_COUNTS = {
    "Submit": "SubmitJobs",
    "Jobs": "Jobs",
    "Wall": "Wall",
    "RunMin": "TRESRunMins",
    "Minutes": "TRESMins",
    "": "TRES",
}
_TRES = {
    **{"Cpu|CPU": "cpu", "Mem": "mem", "Node": "node", "GRES": "gres/"},
    **{"Billing": "billing", "License": "license/", "Jobs|Submit|Wall": ""},
}
_NODE_COUNT = ("PartitionNodeLimit", "PartitionConfig")
_NO_ASSOCIATION = ("InvalidAccount", "InvalidQOS")


def may_be_for_good(reason: str) -> bool:
    """Tell whether `Limits` can say more about a job that waits for this reason."""
    is_listed = reason in (*_NODE_COUNT, *_NO_ASSOCIATION) or is_permanent_reason(reason)
    return is_listed or _first_match(_SCOPES, reason) is not None


class Limits:
    """A cluster's limits at one time. It asks Slurm only for what it needs, and only once."""

    def __init__(self, commands: Commands, cluster: str | None) -> None:
        self._commands = commands
        self._config = cache(partial(query_config, commands, cluster))
        self._partitions = cache(lambda: query_partitions(commands, cluster))
        self._of_account = cache(partial(assoc_mgr.query_association_usage, commands, cluster))
        self._of_qos = cache(partial(assoc_mgr.query_qos_usage, commands, cluster))
        self._qos = cache(partial(query_qos, commands))
        self._limit_factor = cache(partial(query_limit_factor, commands))
        self._associations = cache(lambda: query_associations(commands, self._name, lineage=False))

    def why_never(self, job: Demand) -> str:
        """Return the limit that the job can never meet, or nothing. It may raise SlurmError."""
        if job.reason in _NO_ASSOCIATION:
            own = self._own_associations(job.account)
            if not own:
                return f"you cannot charge account {job.account}" if self._associations() else ""
            is_gone = job.reason == "InvalidQOS" and not any(job.qos in a.qos for a in own)
            return f"account {job.account} cannot use QoS {job.qos}" if is_gone else ""
        names = job.partition.split(",")
        partitions = [
            p for p in self._partitions() if p.name in names or (p.is_default and not job.partition)
        ]
        if is_permanent_reason(job.reason) and job.reason != "PartitionTimeLimit":
            rules = {(p.qos, p.accounts, p.qos_access) for p in partitions}
            holds = len(rules) == 1 and job.reason != "MaxMemPerLimit"
            holds |= job.reason.startswith(("Dependency", "Reservation"))
            return "that holds for each of its partitions" if holds else ""
        causes = [self._why_not_in(partition, job) for partition in partitions]
        return causes[0] if causes and all(causes) else ""

    def with_defaults(self, job: Demand) -> Demand:
        """Fill in the account and the QoS that Slurm gives to a job that names none."""
        account = job.account.lower() or query_default_account(self._commands, self._name) or ""
        defaults = () if job.qos else (a.default_qos for a in self._own_associations(account))
        qos = job.qos.lower() or next(filter(None, defaults), "normal")
        return job._replace(account=account, qos=qos)

    @property
    def _name(self) -> str:
        return self._config().get("ClusterName", "")

    def _own_associations(self, account: str) -> list[Association]:
        return [each for each in self._associations() if each.account == account]

    def _why_not_in(self, partition: Partition, job: Demand) -> str:
        if job.reason == "PartitionTimeLimit":
            is_over = partition.max_minutes and job.minutes > partition.max_minutes
            return "none of its partitions allows that time" if is_over else ""
        if job.reason in _NODE_COUNT:
            is_over = partition.max_nodes and job.nodes > partition.max_nodes
            return f"{partition.name} has MaxNodes={partition.max_nodes}" if is_over else ""
        scope, tres = _first_match(_SCOPES, job.reason), _first_match(_TRES, job.reason)
        if scope is None or tres is None:
            return ""
        field = scope.format(_first_match(_COUNTS, job.reason))
        is_of_account = job.reason.startswith("Assoc")
        owners = self._accounts(job, partition) if is_of_account else self._qoses(job, partition)
        causes = []
        for owner, fields in owners:
            if limits := [n for n in limits_in(fields.get(field, "")) if n.tres.startswith(tres)]:
                over = next((n for n in limits if self._is_over(job, field, n, owner)), None)
                causes.append(_describe(owner, field, over) if over else "")
            if field.startswith("Max") and is_of_account:
                break  # the user's own association has inherited the limit that counts
        # Every account above the job counts, but one QoS may overrule the other.
        return next(filter(None, causes), "") if is_of_account or all(causes) else ""

    def _accounts(self, job: Demand, partition: Partition) -> Iterator[tuple[str, Fields]]:
        """Yield the job's own association, and then those of the accounts above it."""
        account = job.account
        own = {
            each.get("Partition"): each
            for each in self._of_account(account)
            if name_in(each.get("UserName", "")) == user_name() and each["Account"] == account
        }
        if not (association := own.get(partition.name) or own.get("")):
            return
        yield f"your association with account {account}", association
        while account:
            rows = (row for row in self._of_account(account) if row["Account"] == account)
            association = next((row for row in rows if not row.get("UserName")), {})
            yield f"account {account}", association
            account = name_in(association.get("ParentAccount", ""))

    def _qoses(self, job: Demand, partition: Partition) -> Iterator[tuple[str, Fields]]:
        for name in dict.fromkeys(filter(None, (partition.qos, job.qos))):
            for qos in self._of_qos(name):
                shares = qos.accounts.get(job.account, {}) | qos.users.get(str(os.getuid()), {})
                yield f"QoS {name}", qos.fields | shares

    def _is_over(self, job: Demand, field: str, limit: Limit, owner: str) -> bool:
        """Tell whether the job would be over the limit even with no other job in Slurm."""
        needs: float = dict(job.tres).get(limit.tres, 0) if limit.tres else 1
        if not (needs and limit.amount):
            return bool(needs)
        if not re.search("Mins|Wall", field):
            is_scaled = limit.tres and not owner.startswith("QoS")
            return needs > limit.amount * (self._limit_factor(job.qos) if is_scaled else 1)
        qos = self._qos()
        needs *= job.minutes * (qos[job.qos].usage_factor if job.qos in qos else 1)
        is_spent_for_good = "Run" not in field and not self._usage_decays(owner)
        return needs > limit.amount - (limit.used if is_spent_for_good else 0)

    def _usage_decays(self, owner: str) -> bool:
        qos = self._qos().get(owner.removeprefix("QoS "))
        half_life = self._config().get("PriorityDecayHalfLife", "")
        return bool(half_life.strip("0:-")) and not (qos and "nodecay" in qos.flags)


def demand_of(options: Sequence[str], reason: str) -> Demand:
    """Describe a job that sbatch has refused for a submit cap."""

    def value(name: str) -> str:
        given = (each.partition("=")[2] for each in options if each.startswith(f"--{name}="))
        return next(given, os.environ.get(f"SBATCH_{name.upper()}", ""))

    return Demand(reason, value("account"), value("qos"), value("partition"))


def _describe(owner: str, field: str, limit: Limit) -> str:
    amount = "=".join(filter(None, (field, limit.tres, str(limit.amount))))
    is_budget = field in ("GrpTRESMins", "GrpWall")
    return f"{owner} has {amount}" + (f", of which {limit.used:.0f} is used" if is_budget else "")


def _first_match(table: dict[str, str], reason: str) -> str | None:
    return next((value for pattern, value in table.items() if re.search(pattern, reason)), None)
