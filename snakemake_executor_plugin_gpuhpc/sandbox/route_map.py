"""Work out which nodes, partitions and QoS each route of a site gets in the sandbox."""

import re
from collections.abc import Iterable

from ..site.model import PartitionRoute, Site
from ..slurm.hostlist import expand_names

CPU_NODES = ("cpu-1", "cpu-2")
PREEMPTOR = "sandbox-preemptor"  # names the preempting jobs, their partition and their QoS
DEFAULT_QOS = "normal"
_NODES_PER_CLASS, MOST_NODES_PER_CLASS = 2, 8


class RouteMap:
    def __init__(self, site: Site, grace_seconds: int | None) -> None:
        self.site = site
        self._grace_seconds = grace_seconds
        self.hosts = {node_class: _hosts_of(node_class, site) for node_class in site.nodes}
        self.default_partition = _default_partition(site)
        self.routes = [
            route._replace(partition=route.partition or self.default_partition)
            for route in site.partition_routes()
        ]
        self.partitions: dict[str, list[PartitionRoute]] = {self.default_partition: []}
        for route in self.routes:
            self.partitions.setdefault(route.partition, []).append(route)
        self.preemptible = [route for route in self.routes if route.spec.preemptible]
        # Slurm preempts by partition or by QoS. Only a QoS can tell jobs in one partition apart.
        self.preempts_by_qos = any(
            not other.spec.preemptible
            for route in self.preemptible
            for other in self.partitions[route.partition]
        )

    def grace_seconds(self, route: PartitionRoute) -> int:
        return (route.spec.grace_time or 0) if self._grace_seconds is None else self._grace_seconds

    def qos_of(self, route: PartitionRoute) -> tuple[str, ...]:
        if not route.spec.qos_names and route.spec.preemptible and self.preempts_by_qos:
            return (f"{route.partition.lower()}-preemptible",)  # job_submit.lua sets it on the job
        return route.spec.qos_names or (DEFAULT_QOS,)

    def qos_allowed_in(self, partition: str) -> list[str]:
        """Return the partition's AllowQos list. It is empty if no route there names a QoS."""
        names = [qos for route in self.partitions[partition] for qos in self.qos_of(route)]
        return [] if set(names) == {DEFAULT_QOS} else list(dict.fromkeys(names))

    def time_limit(self, partition: str) -> int | None:
        return loosest(route.spec.longest_minutes for route in self.partitions[partition])

    def gives_whole_nodes(self, routes: Iterable[PartitionRoute]) -> bool:
        return any(self.site.gives_whole_nodes(route.spec) for route in routes)

    def hosts_of(self, route: PartitionRoute) -> list[str]:
        return [host for name in route.classes for host in self.hosts[name]] or list(CPU_NODES)


def loosest(limits: Iterable[int | None]) -> int | None:
    """Return the limit that refuses nothing that one of these allows. None means no limit."""
    values = list(limits)
    return None if None in values else max(filter(None, values), default=None)


def _hosts_of(node_class: str, site: Site) -> list[str]:
    node = site.nodes[node_class]
    if node.hosts:
        return expand_names(",".join(node.hosts))
    routes = [route for route in site.routes.values() if node_class in site.nodes_of(route)]
    # Each node is a process, so routes for very large jobs get too few.
    needed = (route.fewest_nodes(node) for route in routes)
    wanted = max([_NODES_PER_CLASS, *(n for n in needed if n <= MOST_NODES_PER_CLASS)])
    prefix = re.sub(r"[^A-Za-z0-9_-]", "-", node_class)
    return [f"{prefix}-{n + 1}" for n in range(min(wanted, node.count or wanted))]


def _default_partition(site: Site) -> str:
    """Return the first ordinary CPU route's partition, or a new name if a route names none."""
    named = [route.partition for route in site.partition_routes()]
    ordinary = [route.partition for route in site.cpu_routes.values() if not route.preemptible]
    if all(named) and ordinary and ordinary[0]:
        return ordinary[0]
    name = "main"
    while name in named:
        name += "-default"
    return name
