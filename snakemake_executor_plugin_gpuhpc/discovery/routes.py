"""Find the routes to a partition: which account and QoS work, and for which node classes."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..site.model import BaseRoute, Charges, CpuRoute, Route, Site
from ..slurm.scontrol import Partition
from . import submit_rules
from .access import SIZE_LIMITS, SubmitTarget
from .charges import route_charges
from .cluster import Cluster
from .dry_run import INCONCLUSIVE, SampleJob, SbatchDryRun
from .node_classes import NodeGroup, cpu_arch_features
from .submit_rules import with_dialect

_SPECIAL_PURPOSE = re.compile(r"debug|test|devel|\bdev\b|interact|viz|visu|login|transfer")


@dataclass(frozen=True)
class FoundRoute:
    """A route that sbatch accepted, or that could not be tested."""

    target: SubmitTarget
    route: BaseRoute
    accepted: list[SampleJob] = field(default_factory=list)  # the smallest job for each class
    warnings: list[str] = field(default_factory=list)


def is_special_purpose(name: str | None) -> bool:
    """Tell whether a partition or QoS, such as `debug`, is not meant for batch work."""
    return bool(_SPECIAL_PURPOSE.search((name or "").lower().replace("_", "-")))


def classes_of(route: BaseRoute) -> tuple[str, ...]:
    return route.nodes if isinstance(route, Route) else ()


@dataclass
class RouteFinder:
    cluster: Cluster
    site: Site  # has the node classes, but no routes yet
    groups: Mapping[str, NodeGroup]
    sbatch: SbatchDryRun
    left_out: list[str]  # the finder adds what it could not use, with the reason

    def find(
        self, partition: Partition, accounts: Sequence[str | None], *, gpu: bool
    ) -> list[FoundRoute]:
        """Return the routes of the first account that works. If none does, try other dialects."""
        reasons: list[str] = []
        for other_dialects in (False, True):
            for index, account in enumerate(accounts):
                target = SubmitTarget(self.cluster, partition, account)
                if found := self._try_each_qos(target, reasons, gpu, other_dialects):
                    if account and index:
                        self._warn_of_other_accounts(found[0], accounts[index + 1 :])
                    return found
        jobs = "GPU" if gpu else "CPU"
        self.left_out.append(f"partition {partition.name}, for {jobs} jobs: {reasons[-1]}")
        return []

    def _warn_of_other_accounts(self, found: FoundRoute, accounts: Sequence[str | None]) -> None:
        others = [
            account
            for account in filter(None, accounts)
            if found.accepted
            and not replace(found.target, account=account).denial()
            and self.sbatch.accepts(replace(found.accepted[0], account=account))
        ]
        if others:
            chosen = f"gpuhpc chose your account {found.target.account}"
            found.warnings.append(f"{chosen}; {', '.join(others)} would also work")

    def _try_each_qos(
        self, default: SubmitTarget, reasons: list[str], gpu: bool, other_dialects: bool
    ) -> list[FoundRoute]:
        """Try the default QoS, then the others. Add to `reasons`, with the most useful last."""
        # Without sacctmgr, only the partition's AllowQos tells which QoS there are.
        association = default.association
        names = association.qos if association else default.partition.qos_access.allowed
        others = [replace(default, qos=name) for name in names if name != default.effective_qos]
        found: list[FoundRoute] = []
        for target in (default, *sorted(others, key=_lowest_limits_first)):
            if denial := target.denial():
                reasons.insert(0, denial.reason)
                continue
            routes = list(self._gpu_routes(target) if gpu else self._cpu_routes(target))
            if not routes:
                reasons.insert(0, "its limits allow no such job")
            for route in routes:
                # A QoS that allows nothing more may cost more, or be meant for other people.
                if any(_allows_as_much(each.route, route) for each in found):
                    continue
                if result := self._try_route(target, route, reasons, other_dialects):
                    found.append(result)
        return found

    def _gpu_routes(self, target: SubmitTarget) -> Iterator[Route]:
        """Yield one untested route, or several if limits or charges differ between GRES types."""
        by_limits: dict[tuple[tuple[tuple[str, int], ...], Charges | None, bool], list[str]] = {}
        for name, group in self.groups.items():
            if target.partition.name in group.partitions:
                limits = tuple(target.limits(group.gres_type).items())
                key = limits, route_charges(target, group.gres_type), group.gpus is None
                by_limits.setdefault(key, []).append(name)
        for (limits, charges, has_no_gres), names in by_limits.items():
            if _allows_any_job(dict(limits)):
                route = Route(
                    **_route_keys(target, dict(limits)), nodes=tuple(names), charges=charges
                )
                if has_no_gres:
                    route = with_dialect(route, gpu_flag="none", options=("--exclusive",))
                yield route

    def _cpu_routes(self, target: SubmitTarget) -> Iterator[CpuRoute]:
        limits = target.limits()
        limits.pop("max_gpus", None)
        if "min_gpus" in limits or not _allows_any_job(limits):
            return
        members = self.cluster.members[target.partition.name]
        nodes = [node for node in members if not node.gpus] or members
        for key, largest in (
            ("max_cores", max(node.cores or 0 for node in nodes)),
            ("max_ram", max(node.ram_mib or 0 for node in nodes)),
        ):
            if largest:
                limits[key] = min(largest, limits.get(key, largest))
        charges = route_charges(target)
        yield CpuRoute(
            **_route_keys(target, limits),
            cpu_arch_features=cpu_arch_features(nodes),
            charges=charges and charges.model_copy(update={"gpu": None}),
        )

    def _try_route(
        self, target: SubmitTarget, route: BaseRoute, reasons: list[str], other_dialects: bool
    ) -> FoundRoute | None:
        jobs = self._sample_jobs(target, route)
        if not jobs:
            return FoundRoute(target, route, warnings=["not tested: its nodes are out of service"])
        answer = self.sbatch.ask(jobs[0])
        if answer.outcome in INCONCLUSIVE:
            return FoundRoute(target, route, warnings=[f"not tested: {answer.summary}"])
        if other_dialects and self.sbatch.denies_access(jobs[0]):
            jobs = []
        elif other_dialects:
            is_linear = self.cluster.config.get("SelectType") == "select/linear"
            whole_nodes = is_linear or target.partition.gives_whole_nodes
            variants = submit_rules.in_each_dialect(route, whole_nodes=whole_nodes)
            jobs = [replace(jobs[0], route=variant) for variant in variants]
        for job in jobs:
            if accepted := submit_rules.smallest_accepted(self.sbatch, job):
                return self._try_each_class(target, self._settle_options(accepted))
        reasons.append(f"sbatch refused a test job: {answer.summary}")
        return None

    def _settle_options(self, job: SampleJob) -> BaseRoute:
        """Return an accepted job's route, with the time, core and memory options that it needs."""
        untimed = replace(job, route=job.route.model_copy(update={"default_time": None}))
        job = untimed if self.sbatch.accepts(untimed) else job
        job = submit_rules.with_accepted_cpu_flag(self.sbatch, job)
        flag = submit_rules.accepted_memory_flag(self.sbatch, job)
        return job.route if flag == "any" else with_dialect(job.route, memory_flag=flag)

    def _try_each_class(self, target: SubmitTarget, route: BaseRoute) -> FoundRoute:
        accepted, warnings, min_gpus, refused = [], [], {}, set()
        for job in self._sample_jobs(target, route):
            if smallest := submit_rules.smallest_accepted(self.sbatch, job):
                accepted.append(smallest)
                if smallest.request.gpus > job.request.gpus:
                    min_gpus[job.class_name] = smallest.request.gpus_per_node
            elif self.sbatch.refuses(job):
                refused.add(job.class_name)
                with_qos = f" with QoS {target.qos}" if target.qos else ""
                self.left_out.append(
                    f"{job.class_name} nodes in partition {target.partition.name}{with_qos}: "
                    f"sbatch refused a test job: {self.sbatch.ask(job).summary}"
                )
            else:
                warnings.append(f"its {job.class_name} nodes could not be tested")
        if isinstance(route, Route):
            reached = tuple(name for name in route.nodes if name not in refused)
            route = route.model_copy(update={"nodes": reached, "min_gpus_per_node": min_gpus})
        return FoundRoute(target, route, accepted, warnings)

    def _sample_jobs(self, target: SubmitTarget, route: BaseRoute) -> list[SampleJob]:
        """Return a job for each class in service. sbatch refuses any job for the other classes."""
        if isinstance(route, Route):
            names = [name for name in route.nodes if self.groups[name].in_service]
            return [SampleJob.smallest(self.site, route, name, target.account) for name in names]
        in_service = any(node.in_service for node in self.cluster.members[target.partition.name])
        return [SampleJob.smallest(self.site, route, None, target.account)] if in_service else []


def _lowest_limits_first(target: SubmitTarget) -> tuple[float, ...]:
    limits = target.limits()
    return is_special_purpose(target.qos), *(limits.get(key, math.inf) for key in SIZE_LIMITS)


def _allows_any_job(limits: Mapping[str, int]) -> bool:
    upper = (key for key in limits if key.startswith("max_"))
    return all(limits.get(key.replace("max_", "min_"), 1) <= limits[key] for key in upper)


def _route_keys(target: SubmitTarget, limits: Mapping[str, int]) -> dict[str, Any]:
    keys: dict[str, Any] = {"partition": target.partition.name, "qos": target.qos, **limits}
    keys |= {
        "max_total_time": target.total_times,
        "whole_nodes": target.partition.gives_whole_nodes,
    }
    if preemption := target.preemption():
        keys["preemptible"] = True
        keys["on_preemption"] = "cancel" if preemption.mode == "cancel" else "requeue"
        keys["grace_time"] = preemption.grace_seconds or None
    return keys


def _allows_as_much(route: BaseRoute, other: BaseRoute) -> bool:
    ours, theirs = route.model_dump(exclude_none=True), other.model_dump(exclude_none=True)
    return (
        route.preemptible == other.preemptible
        and set(classes_of(route)) >= set(classes_of(other))
        and all(ours.get(key, math.inf) >= theirs.get(key, math.inf) for key in SIZE_LIMITS)
        and all(
            ours.get(key, 1) <= theirs.get(key, 1) for key in ("min_gpus", "min_nodes", "min_ram")
        )
    )
