"""Where a site's routes lead in the sandbox: which nodes, in which partitions, under which QoS."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..site.model import BaseRoute, NodeClass, Route, Site
from ..slurm.hostlist import expand_names

CPU_NODES = ("cpu-1", "cpu-2")
PREEMPTOR = "sandbox-preemptor"
PLAIN_QOS = "normal"
_NODES_PER_CLASS = 2
_UNNAMED_PARTITION = "main"


@dataclass(frozen=True)
class Way:
    """The part of a route that lies in one partition."""

    name: str
    route: BaseRoute
    partition: str
    classes: tuple[str, ...]
    hosts: tuple[str, ...]
    whole_nodes: bool  # with no option that counts GPUs, that is the only way to get any

    @property
    def is_gpu(self) -> bool:
        return isinstance(self.route, Route)


class Topology:
    def __init__(self, site: Site, grace_seconds: int | None) -> None:
        self.site = site
        self._grace_seconds = grace_seconds
        self.hosts = {name: _hosts_of(name, node, site) for name, node in site.nodes.items()}
        self.default_partition = _default_partition(site)
        self.ways = list(self._ways())
        self.partitions: dict[str, list[Way]] = {self.default_partition: []}
        for way in self.ways:
            self.partitions.setdefault(way.partition, []).append(way)
        self.preemptible = [way for way in self.ways if way.route.preemptible]
        # Slurm preempts by partition or by QoS, and only a QoS tells apart jobs in one partition.
        self.preempts_by_qos = any(
            not other.route.preemptible
            for way in self.preemptible
            for other in self.partitions[way.partition]
        )

    def grace_of(self, way: Way) -> int:
        return (way.route.grace_time or 0) if self._grace_seconds is None else self._grace_seconds

    def qos_of(self, way: Way) -> tuple[str, ...]:
        if not way.route.qos_names and way.route.preemptible and self.preempts_by_qos:
            return (f"{way.partition.lower()}-preemptible",)  # job_submit.lua fills it in
        return way.route.qos_names or (PLAIN_QOS,)

    def qos_allowed_in(self, partition: str) -> list[str]:
        """Empty where no route names a QoS: any will do."""
        names = dict.fromkeys(qos for way in self.partitions[partition] for qos in self.qos_of(way))
        return [] if set(names) == {PLAIN_QOS} else list(names)

    def _ways(self) -> Iterator[Way]:
        for name, route in self.site.routes.items():
            by_partition: dict[str, list[str]] = {}
            for class_name, node in self.site.nodes_of(route).items():
                partition = route.partition or node.partition or self.default_partition
                by_partition.setdefault(partition, []).append(class_name)
            for partition, classes in by_partition.items():
                hosts = tuple(host for class_name in classes for host in self.hosts[class_name])
                yield Way(name, route, partition, tuple(classes), hosts, self._is_whole(route))
        for name, cpu_route in self.site.cpu_routes.items():
            partition = cpu_route.partition or self.default_partition
            yield Way(name, cpu_route, partition, (), CPU_NODES, self._is_whole(cpu_route))

    def _is_whole(self, route: BaseRoute) -> bool:
        return self.site.dialect_of(route).gpu_flag == "none"


def loosest(limits: Iterable[int | None]) -> int | None:
    """What several routes share must refuse nothing that one of them allows."""
    values = list(limits)
    return None if None in values else max(filter(None, values), default=None)


def _hosts_of(name: str, node: NodeClass, site: Site) -> tuple[str, ...]:
    if node.hosts:
        return tuple(host for hosts in node.hosts for host in expand_names(hosts))
    routes = [route for route in site.routes.values() if name in site.nodes_of(route)]
    wanted = max([_NODES_PER_CLASS, *(route.min_nodes or 0 for route in routes)])
    stem = re.sub(r"[^A-Za-z0-9_-]", "-", name)
    return tuple(f"{stem}-{n + 1}" for n in range(min(wanted, node.count or wanted)))


def _default_partition(site: Site) -> str:
    """The CPU route's, unless some route sends no partition and so needs one of its own."""
    named = [route.partition for route in site.cpu_routes.values()] + [
        route.partition or node.partition
        for route in site.routes.values()
        for node in site.nodes_of(route).values()
    ]
    ordinary = [route.partition for route in site.cpu_routes.values() if not route.preemptible]
    if all(named) and ordinary and ordinary[0]:
        return ordinary[0]
    name = _UNNAMED_PARTITION
    while name in named:
        name += "-default"
    return name
