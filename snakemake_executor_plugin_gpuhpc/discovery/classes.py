"""Sort a cluster's GPU nodes into classes, each with something that selects it."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass

from ..site.catalogue import identify
from ..site.model import NodeClass
from ..slurm.hostlist import host_ranges
from ..slurm.scontrol import Node
from .cluster import Cluster
from .naming import (
    Naming,
    card_in,
    card_in_hosts,
    cpu_features,
    is_unmistakable,
    name_card,
    suggests_amd,
)

_BRAND = re.compile(r"^(?:(?:nvidia|tesla|geforce|quadro|amd|instinct)[_-])+")
_USABLE_FEATURE = re.compile(r"[\w.:@+/=-]+")
_RAM_STEP = 1.15  # like nodes differ a little in the memory that they report


@dataclass(frozen=True)
class Kind:
    """Nodes that are alike, as found. One node is of several kinds if it has several types."""

    nodes: tuple[Node, ...]
    gres_type: str | None
    naming: Naming
    partitions: tuple[str, ...]

    @property
    def gpus(self) -> int | None:
        return self.nodes[0].gpus.get(self.gres_type)

    @property
    def in_service(self) -> bool:
        return any(node.in_service for node in self.nodes)

    def could_land_on(self, other: "Kind") -> bool:
        return (
            other is not self
            and self.gres_type in (None, other.gres_type)
            and bool(set(self.partitions) & set(other.partitions))
        )


def find_kinds(cluster: Cluster, usable: Collection[str]) -> dict[str, Kind]:
    homes: dict[str, list[str]] = {}
    for partition, members in cluster.members.items():
        for node in members:
            homes.setdefault(node.name, []).append(partition)
    uncounted = {name for name in usable if _holds_uncounted_gpus(cluster, name)}
    groups: dict[tuple[str | None, Naming, tuple[str, ...], Hashable], list[Node]] = {}
    for node in cluster.nodes:
        partitions = tuple(p for p in homes[node.name] if p in (usable if node.gpus else uncounted))
        for gres_type in (node.gpus or [None]) if partitions else ():
            naming = name_card(node, gres_type, homes[node.name])
            ram_step = round(math.log(node.ram_mib or 1, _RAM_STEP))
            shape = (node.gpus.get(gres_type), node.cores, ram_step, _cpu_arch(node))
            groups.setdefault((gres_type, naming, partitions, shape), []).append(node)
    kinds = []
    for (gres_type, naming, partitions, _), nodes in groups.items():
        if not naming.model and (model := card_in_hosts(node.name for node in nodes)):
            naming = naming._replace(model=model, source="the nodes' names", is_guess=True)
        kinds.append(Kind(tuple(nodes), gres_type, naming, partitions))
    return dict(sorted(zip(_names(kinds), kinds, strict=True), key=lambda item: item[0]))


def _holds_uncounted_gpus(cluster: Cluster, partition: str) -> bool:
    """Sites that give out whole nodes may define no GRES at all."""
    return all(
        not node.gpus and is_unmistakable(name_card(node, None, [partition]).model or "")
        for node in cluster.members[partition]
    )


def _cpu_arch(node: Node) -> str | None:
    return next((arch for arch, _ in cpu_features(node.features)), None)


def _stem(kind: Kind) -> str:
    return _BRAND.sub("", (kind.naming.model or kind.gres_type or kind.partitions[0]).lower())


def _names(kinds: Sequence[Kind]) -> list[str]:
    """The model, and where that is shared, whatever tells the classes apart."""
    marks: list[Callable[[Kind], str]] = [
        lambda kind: f"-{kind.naming.gpu_mem_mib // 1024}gb" if kind.naming.gpu_mem_mib else "",
        lambda kind: f"-x{kind.gpus}" if kind.gpus else "",
        lambda kind: f"-{kind.nodes[0].cores}cores",
        lambda kind: f"-{kind.nodes[0].name}",
    ]
    names = [_stem(kind) for kind in kinds]
    for mark in marks:
        variety = Counter(name for name, _ in set(zip(names, map(mark, kinds), strict=True)))
        names = [n + mark(k) if variety[n] > 1 else n for n, k in zip(names, kinds, strict=True)]
    return [f"{n}-{i}" if names.count(n) > 1 else n for i, n in enumerate(names)]


def node_classes(cluster: Cluster, kinds: dict[str, Kind]) -> dict[str, NodeClass]:
    features = _telling_features(kinds)
    needs_hosts = set()
    for name, kind in kinds.items():
        rivals = [other for other in kinds if kind.could_land_on(kinds[other])]
        if not set(features[name]).difference(*(features[rival] for rival in rivals)):
            needs_hosts.update(rivals)
    classes = {}
    for name, kind in kinds.items():
        first, model = kind.nodes[0], kind.naming.model or _stem(kind)
        names = (*first.features, *kind.partitions, kind.gres_type or "")
        defaults = {cluster.partitions[partition].cores_per_gpu for partition in kind.partitions}
        classes[name] = NodeClass(
            model=model,
            gpus=kind.gpus,
            gpu_mem=kind.naming.gpu_mem_mib,
            vendor="amd" if not identify(model).card and suggests_amd(names) else None,
            cores=first.cores,
            ram=min(node.ram_mib or 0 for node in kind.nodes) or None,
            cpu_arch=_cpu_arch(first),
            count=len(kind.nodes),
            gres_type=kind.gres_type,
            features=features[name],
            hosts=tuple(host_ranges(n.name for n in kind.nodes)) if name in needs_hosts else (),
            default_cores_per_gpu=defaults.pop() if len(defaults) == 1 else None,
        )
    return classes


def _telling_features(kinds: dict[str, Kind]) -> dict[str, tuple[str, ...]]:
    """A feature on only part of some class, such as a rack, would select stray nodes."""
    shared: dict[str, set[str]] = {}
    partial: set[str] = set()
    for name, kind in kinds.items():
        sets = [set(filter(_USABLE_FEATURE.fullmatch, node.features)) for node in kind.nodes]
        shared[name] = set.intersection(*sets)
        partial |= set.union(*sets) - shared[name]
    breadth = Counter(feature for features in shared.values() for feature in features)
    return {
        name: tuple(sorted(features - partial, key=lambda f: (not card_in(f), breadth[f], f)))
        for name, features in shared.items()
    }
