"""Put a site together from a cluster's node classes and routes, with what stayed in doubt."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import GpuhpcError
from ..site.model import AccountRule, BaseRoute, Dialect, NodeClass, Site
from ..slurm.scontrol import Partition
from ..units import format_mib
from . import dialect
from .access import why_passed_over
from .classes import Kind, find_kinds, node_classes
from .cluster import Cluster
from .naming import may_hold_more
from .routes import Opening, RouteFinder, is_special
from .trials import Prober

# Past this many questions to sbatch, caps are no longer searched for.
_PROBES_TO_SPEND = 400


class Remark(NamedTuple):
    at: tuple[str, ...]  # such as ("nodes", "a100"); empty for the whole site
    text: str
    is_doubt: bool = True

    def __str__(self) -> str:
        return f"{'.'.join(self.at)}: {self.text}" if self.at else self.text


@dataclass
class Draft:
    site: Site
    account: str | None = None
    gpu_account: str | None = None
    remarks: list[Remark] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def discover(
    cluster: Cluster, prober: Prober, account: str | None = None, gpu_account: str | None = None
) -> Draft:
    """Only the accounts that are given are used; with none given, any of the user's."""
    passed_over = {name: why_passed_over(cluster, p) for name, p in cluster.partitions.items()}
    usable = [p for name, p in cluster.partitions.items() if not passed_over[name]]
    kinds = find_kinds(cluster, [partition.name for partition in usable])
    site = Site(format=1, name=cluster.name, nodes=node_classes(cluster, kinds))
    left_out = [f"partition {name}: {why}" for name, why in passed_over.items() if why]
    finder = RouteFinder(cluster, site, kinds, prober, left_out)

    def find(
        partitions: Sequence[Partition], first: str | None, *, only: bool, gpu: bool
    ) -> list[Opening]:
        accounts = list(dict.fromkeys([first, *([] if only else cluster.accounts)]))
        return [o for p in partitions for o in finder.openings(p, accounts, gpu=gpu)]

    gpu_nodes = {node.name for kind in kinds.values() for node in kind.nodes}
    with_gpus = [p for p in usable if any(p.name in kind.partitions for kind in kinds.values())]
    plain = [p for p in usable if {n.name for n in cluster.members[p.name]} - gpu_nodes]
    cpu = find(plain, account, only=bool(account), gpu=False)
    cpu = cpu or find([p for p in usable if p not in plain], account, only=bool(account), gpu=False)
    main = _main_account(cpu, account)
    gpu = find(with_gpus, gpu_account or main, only=bool(gpu_account or account), gpu=True)
    gpu_main = _main_account(gpu, gpu_account or main)
    if not cpu and not gpu:
        raise GpuhpcError(
            "no partition takes your jobs, so nothing was written. If the site needs an account, "
            "give it with --account.\n  " + "\n  ".join(left_out)
        )

    draft = Draft(site, main, gpu_main if gpu_main != main else None, left_out=left_out)
    draft.remarks += _general_doubts(cluster, has_cpu=bool(cpu), has_gpu=bool(gpu))
    shared = _shared_dialect(prober, kinds, gpu, cpu)
    nodes = _reached_classes(draft, prober, kinds, gpu)
    caps = [each.door.account_submit_limit for each in (*cpu, *gpu)]
    vendors = {site.vendor_of(node) for node in nodes.values()}
    draft.site = site.model_copy(
        update={
            "dialect": shared,
            "default_vendor": "amd" if vendors == {"amd"} else "nvidia",
            "account": AccountRule(required=True) if main and not account else None,
            "gpu_account": AccountRule(required=True)
            if draft.gpu_account and not gpu_account
            else None,
            "nodes": nodes,
            "routes": _routes(draft, "routes", gpu, gpu_main, shared) or site.routes,
            "cpu_routes": _routes(draft, "cpu_routes", cpu, main, shared) or site.cpu_routes,
            "max_submit": min(filter(None, caps), default=None),
            "max_array_size": cluster.max_array_size or site.max_array_size,
            "arrays": cluster.max_array_size > 0,
        }
    )
    return draft


def _main_account(openings: Sequence[Opening], first: str | None) -> str | None:
    used = Counter(each.door.account for each in openings)
    return first if first in used or not used else used.most_common(1)[0][0]


def _general_doubts(cluster: Cluster, *, has_cpu: bool, has_gpu: bool) -> Iterator[Remark]:
    if cluster.accounting_gap:
        by_qos = cluster.config.get("PreemptType", "").endswith("qos")
        unknown = f"your accounts{', preemption' if by_qos else ''} and QoS limits"
        yield Remark((), f"{unknown} are unknown: {cluster.accounting_gap}")
    if plugins := cluster.config.get("JobSubmitPlugins"):
        text = f"the site has submission rules of its own ({plugins}), known here only by trial"
        yield Remark((), f"{text}; read its guide")
    if not has_gpu:
        yield Remark((), "no GPU that you may use was found")
    if not has_cpu:
        yield Remark((), "no partition took a job without a GPU; make such rules local")


def _shared_dialect(
    prober: Prober, kinds: Mapping[str, Kind], gpu: Sequence[Opening], cpu: Sequence[Opening]
) -> Dialect:
    spoken = Counter(each.route.dialect or Dialect() for each in gpu or cpu)
    changes: dict[str, Any] = {"options": ()}
    trials = [trial for opening in gpu for trial in opening.accepted]
    typed = [trial for trial in trials if trial.node.gres_type]
    # Only a type keeps a job off a class that was left out, or picks among one node's types.
    reached = {(n, o.door.partition.name) for o in gpu for n in getattr(o.route, "nodes", ())}
    if typed and all(
        len(kind.nodes[0].gpus) <= 1 and (name, partition) in reached
        for name, kind in kinds.items()
        for partition in kind.partitions
    ):
        changes["untyped_allowed"] = dialect.takes_untyped(prober, typed[0])
    featured = [trial for trial in trials if trial.node.features]
    others = [t.node.features[0] for t in featured if t.class_name != featured[0].class_name]
    if others:
        changes["or_constraints"] = dialect.takes_alternatives(prober, featured[0], others[0])
    commonest = spoken.most_common(1)[0][0].model_copy(update=changes)
    return Dialect(**commonest.model_dump(exclude_defaults=True))


def _reached_classes(
    draft: Draft, prober: Prober, kinds: Mapping[str, Kind], openings: Sequence[Opening]
) -> dict[str, NodeClass]:
    reached = {name for each in openings for name in getattr(each.route, "nodes", ())}
    nodes = {}
    for name, node in draft.site.nodes.items():
        if name not in reached:
            continue
        draft.remarks += _class_remarks(name, node, kinds[name])
        trials = [t for each in openings for t in each.accepted if t.class_name == name]
        found: dict[str, int] = {}
        if trials and node.gpus:
            trial = min(trials, key=lambda t: (is_special(t.route.partition), t.request.gpus))
            if prober.count < _PROBES_TO_SPEND:
                found = dialect.caps_per_gpu(prober, trial)
            else:
                draft.remarks.append(Remark(("nodes", name), "caps for each GPU were not sought"))
            if trial.request.threads > 1:
                found["min_cores_per_gpu"] = trial.request.threads // trial.request.gpus_per_node
        if found:
            draft.remarks.append(Remark(("nodes", name), f"{', '.join(found)}: by trial", False))
        nodes[name] = node.model_copy(update=found)
        if (node.default_cores_per_gpu or 0) > found.get("max_cores_per_gpu", math.inf):
            nodes[name] = nodes[name].model_copy(update={"default_cores_per_gpu": None})
    return nodes


def _class_remarks(name: str, node: NodeClass, kind: Kind) -> Iterator[Remark]:
    at, naming = ("nodes", name), kind.naming
    if not naming.model:
        more = "" if node.memory_mib else ", and gpu_mem if the catalogue lacks it"
        yield Remark(at, f"no name tells the card in {kind.nodes[0].name}; set model{more}")
    elif naming.is_guess:
        yield Remark(at, f"the model is a guess from {naming.source}")
    else:
        yield Remark(at, f"the model is from {naming.source}", False)
    if node.memory_mib and not (node.gpu_mem or node.identity.stated_memory_mib):
        size = format_mib(node.memory_mib)
        if may_hold_more(node.model):
            yield Remark(at, f"{size} is this card's smallest size; set gpu_mem if these hold more")
        else:
            yield Remark(at, f"{size} each, by the catalogue", False)
    if node.gpus is None:
        yield Remark(at, "Slurm counts no GPUs here, so jobs take whole nodes; set gpus")
    if not kind.in_service:
        yield Remark(at, "not tried: all of these nodes are out of service")


def _routes(
    draft: Draft, section: str, openings: Sequence[Opening], main: str | None, shared: Dialect
) -> dict[str, BaseRoute]:
    def standing(opening: Opening) -> tuple[bool, ...]:
        door = opening.door
        is_odd = is_special(door.partition.name) or is_special(door.qos)
        return is_odd, opening.route.preemptible, door.account != main, door.qos is not None

    def preference(opening: Opening) -> tuple[object, ...]:
        route = opening.route
        sizes = (route.max_ram if section == "cpu_routes" else 0, route.longest_minutes or math.inf)
        return standing(opening), not opening.door.partition.is_default, *(s or 0 for s in sizes)

    ordered = sorted(_join_by_time(openings), key=preference)
    standings = list(dict.fromkeys(map(standing, ordered)))
    routes: dict[str, BaseRoute] = {}
    for opening in ordered:
        door, route = opening.door, opening.route
        parts = (door.partition.name, None if route.qos == door.partition.name else route.qos)
        name = "-".join(filter(None, parts))
        name += f"-{len(routes) + 1}" if name in routes else ""
        own = (route.dialect or Dialect()).model_dump(exclude={"untyped_allowed", "or_constraints"})
        differences = {key: value for key, value in own.items() if value != getattr(shared, key)}
        if section == "cpu_routes":
            differences.pop("gpu_flag", None)
        has_equals = sum(standing(each) == standing(opening) for each in ordered) > 1
        is_ranked = section == "routes" and has_equals
        routes[name] = route.model_copy(
            update={
                "account": door.account if door.account != main else None,
                "dialect": Dialect(**differences) if differences else None,
                "rank": standings.index(standing(opening)) + 1 if is_ranked else None,
            }
        )
        draft.remarks += _route_remarks((section, name), opening, main)
    return routes


def _route_remarks(at: tuple[str, str], opening: Opening, main: str | None) -> Iterator[Remark]:
    door = opening.door
    yield from (Remark(at, doubt) for doubt in opening.doubts)
    if door.partition.state != "UP":
        yield Remark(at, f"the partition is {door.partition.state} now")
    if door.account and door.account != main:
        yield Remark(at, f"it charges {door.account}; delete the route if that is not wanted")
    if door.qos and not door.cluster.accounting_gap and not opening.route.preemptible:
        yield Remark(at, "its QoS is not your default, and may be charged differently", False)
    if preemption := door.preemption():
        yield Remark(at, f"jobs of {preemption.by} may {preemption.mode} these", False)


def _join_by_time(openings: Sequence[Opening]) -> list[Opening]:
    """QoS that differ only in their time limits become one route with qos_by_time."""
    joined: list[Opening] = []
    for opening in openings:
        route, qos = opening.route, opening.door.qos_name
        twin = next((each for each in joined if _differs_only_in_time(each, opening)), None)
        if twin and qos and route.max_time:
            times = twin.route.qos_by_time or {twin.door.qos_name or "": twin.route.max_time or 0}
            changes = {"qos": None, "max_time": None, "qos_by_time": times | {qos: route.max_time}}
            twin.route = twin.route.model_copy(update=changes)
        else:
            joined.append(Opening(opening.door, route, opening.accepted, opening.doubts))
    return joined


def _differs_only_in_time(one: Opening, other: Opening) -> bool:
    times = {"qos", "max_time", "qos_by_time"}
    return (
        bool(one.door.qos_name and one.route.longest_minutes)
        and not (is_special(one.door.qos) or is_special(other.door.qos))
        and one.door.account == other.door.account
        and one.route.model_dump(exclude=times) == other.route.model_dump(exclude=times)
    )
