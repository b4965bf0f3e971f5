"""Find the routes into a partition: with which account and QoS, and to which node classes."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..site.model import BaseRoute, CpuRoute, Route, Site
from ..slurm.scontrol import Partition
from . import dialect
from .access import Door, other_qos
from .classes import Kind
from .cluster import Cluster
from .naming import cpu_features
from .trials import Prober, Trial, is_inconclusive, words_of

_NOT_FOR_BATCH_WORK = re.compile(r"debug|test|devel|\bdev\b|interact|viz|visu|login|transfer")
_CEILINGS = ("max_time", "max_gpus", "max_nodes", "max_cores", "max_ram")


@dataclass
class Opening:
    """A route that sbatch accepted, or that could not be tried."""

    door: Door
    route: BaseRoute
    accepted: list[Trial] = field(default_factory=list)  # the smallest job on each class
    doubts: list[str] = field(default_factory=list)


def is_special(name: str | None) -> bool:
    return bool(_NOT_FOR_BATCH_WORK.search((name or "").lower().replace("_", "-")))


@dataclass
class RouteFinder:
    cluster: Cluster
    site: Site  # the node classes, and no routes yet
    kinds: Mapping[str, Kind]
    prober: Prober
    left_out: list[str]

    def openings(
        self, partition: Partition, accounts: Sequence[str | None], *, gpu: bool
    ) -> list[Opening]:
        """Under the first account that gets in. Other spellings are tried only if none does."""
        reasons: list[str] = []
        for respell in (False, True):
            for index, account in enumerate(accounts):
                door = Door(self.cluster, partition, account)
                if found := self._under_each_qos(door, reasons, gpu=gpu, respell=respell):
                    others = self._also_admitted(found[0], accounts[index + 1 :])
                    if account and index and others:
                        found[0].doubts.append(
                            f"{account} was picked from your accounts; {', '.join(others)} "
                            "would also do"
                        )
                    return found
        jobs = "GPU" if gpu else "CPU"
        self.left_out.append(f"partition {partition.name}, for {jobs} jobs: {reasons[-1]}")
        return []

    def _also_admitted(self, opening: Opening, accounts: Sequence[str | None]) -> list[str]:
        return [
            account
            for account in accounts
            if account
            and opening.door.account
            and not replace(opening.door, account=account).barrier()
            and any(self.prober.accepts(replace(t, account=account)) for t in opening.accepted[:1])
        ]

    def _under_each_qos(
        self, default: Door, reasons: list[str], *, gpu: bool, respell: bool
    ) -> list[Opening]:
        others = sorted(
            (replace(default, qos=name) for name in other_qos(default)),
            key=_narrowest_first,
        )
        found: list[Opening] = []
        for door in (default, *others):
            if barrier := door.barrier():
                reasons.insert(0, barrier.reason)
                continue
            drafts = list(self._gpu_drafts(door) if gpu else self._cpu_drafts(door))
            if not drafts:
                reasons.insert(0, "its limits admit none")
            for draft in drafts:
                if any(_serves_as_well(each.route, draft) for each in found):
                    continue
                outcome = self._open(door, draft, respell=respell)
                if isinstance(outcome, Opening):
                    found.append(outcome)
                else:
                    reasons.append(f"sbatch says: {outcome}")
        return found

    def _gpu_drafts(self, door: Door) -> Iterator[Route]:
        """One route, unless the limits differ between GRES types."""
        by_limits: dict[tuple[tuple[str, int], ...], list[str]] = {}
        for name, kind in self.kinds.items():
            if door.partition.name in kind.partitions:
                by_limits.setdefault(tuple(door.limits(kind.gres_type).items()), []).append(name)
        for limits, names in by_limits.items():
            if _admit_a_job(dict(limits)):
                route = Route(**_terms(door, dict(limits)), nodes=tuple(names))
                if self.kinds[names[0]].gpus is None:
                    route = dialect.speaking(route, gpu_flag="none", options=("--exclusive",))
                yield route

    def _cpu_drafts(self, door: Door) -> Iterator[CpuRoute]:
        limits = door.limits()
        limits.pop("max_gpus", None)
        if "min_gpus" in limits or not _admit_a_job(limits):
            return
        members = self.cluster.members[door.partition.name]
        nodes = [node for node in members if not node.gpus] or members
        for key, sizes in (
            ("max_cores", [node.cores for node in nodes]),
            ("max_ram", [node.ram_mib for node in nodes]),
        ):
            if largest := max(size or 0 for size in sizes):
                limits[key] = min(largest, limits.get(key, largest))
        archs = dict(pair for node in nodes for pair in cpu_features(node.features))
        yield CpuRoute(**_terms(door, limits), cpu_arch_features=archs)

    def _open(self, door: Door, draft: BaseRoute, *, respell: bool) -> Opening | str:
        """The opening, or sbatch's words."""
        trials = self._trials(door, draft)
        if not trials:
            return Opening(door, draft, doubts=["not tried: its nodes are out of service"])
        answer = self.prober.ask(trials[0])
        if is_inconclusive(answer):
            return Opening(door, draft, doubts=[f"not tried: {words_of(answer)}"])
        spellings = [draft]
        if respell and not dialect.is_about_access(answer):
            is_linear = self.cluster.config.get("SelectType") == "select/linear"
            whole_nodes = is_linear or door.partition.gives_whole_nodes
            spellings = list(dialect.respellings(draft, whole_nodes=whole_nodes))
        for route in spellings:
            tried = self._trials(door, route)[: 1 if respell else None]
            if first := next(filter(None, map(self._smallest, tried)), None):
                untimed = route.model_copy(update={"default_time": None})
                if self.prober.accepts(replace(first, route=untimed)):
                    return self._explore(door, replace(first, route=untimed))
                return self._explore(door, first)
        return words_of(answer)

    def _smallest(self, trial: Trial) -> Trial | None:
        return dialect.smallest_accepted(self.prober, trial)

    def _trials(self, door: Door, route: BaseRoute) -> list[Trial]:
        """sbatch refuses to plan a job on nodes that are all out of service."""
        if isinstance(route, Route):
            names = [name for name in route.nodes if self.kinds[name].in_service]
            return [Trial.smallest(self.site, route, name, door.account) for name in names]
        in_service = any(node.in_service for node in self.cluster.members[door.partition.name])
        return [Trial.smallest(self.site, route, None, door.account)] if in_service else []

    def _explore(self, door: Door, first: Trial) -> Opening:
        first = dialect.with_cpu_flag(self.prober, first)
        flag = dialect.memory_flag(self.prober, first)
        route = first.route if flag == "any" else dialect.speaking(first.route, memory_flag=flag)
        opening = Opening(door, route)
        fewest, refused = {}, set()
        for trial in self._trials(door, route):
            if smallest := self._smallest(trial):
                opening.accepted.append(smallest)
                if smallest.request.gpus > trial.request.gpus:
                    fewest[trial.class_name] = smallest.request.gpus_per_node
            elif self.prober.refuses(trial):
                refused.add(trial.class_name)
                self.left_out.append(
                    f"{trial.class_name} nodes in partition {door.partition.name}"
                    f"{f' under QoS {door.qos}' if door.qos else ''}: "
                    f"sbatch says: {words_of(self.prober.ask(trial))}"
                )
            else:
                opening.doubts.append(f"its {trial.class_name} nodes could not be tried")
        if isinstance(route, Route):
            reached = tuple(name for name in route.nodes if name not in refused)
            opening.route = route.model_copy(update={"nodes": reached, "min_gpus_per_node": fewest})
        return opening


def _narrowest_first(door: Door) -> tuple[float, ...]:
    limits = door.limits()
    return is_special(door.qos), *(limits.get(key, math.inf) for key in _CEILINGS)


def _admit_a_job(limits: Mapping[str, int]) -> bool:
    return all(
        limits.get(key.replace("max_", "min_"), 1) <= limit
        for key, limit in limits.items()
        if key.startswith("max_")
    )


def _terms(door: Door, limits: Mapping[str, int]) -> dict[str, Any]:
    terms: dict[str, Any] = {"partition": door.partition.name, "qos": door.qos, **limits}
    if preemption := door.preemption():
        terms |= {
            "preemptible": True,
            "on_preemption": "cancel" if preemption.mode == "cancel" else "requeue",
            "grace_time": preemption.grace_seconds or None,
        }
    return terms


def _serves_as_well(known: BaseRoute, other: BaseRoute) -> bool:
    """A QoS that allows nothing more is not used: it may cost more, or be meant for others."""
    return (
        known.preemptible == other.preemptible
        and set(getattr(other, "nodes", ())) <= set(getattr(known, "nodes", ()))
        and all(
            (getattr(known, key, None) or math.inf) >= (getattr(other, key, None) or math.inf)
            for key in _CEILINGS
        )
        and all(
            (getattr(known, key, None) or 1) <= (getattr(other, key, None) or 1)
            for key in ("min_gpus", "min_nodes")
        )
    )
