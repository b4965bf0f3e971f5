"""How many jobs a placement's nodes could take. Only GPUs are counted, so it is an upper bound."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from ..placement.place import Placement
from ..placement.request import Request
from ..site.model import Site
from ..slurm.hostlist import expand_names
from ..slurm.sinfo import NodeLoad


class Vacancies:
    """One snapshot of a cluster, less what has been sent since."""

    def __init__(self, site: Site, loads: Sequence[NodeLoad]) -> None:
        self._site = site
        self._loads = loads
        self._sent: Counter[tuple[str, str | None]] = Counter()  # GPUs, by node and type
        self._nodes = cache(lambda placement: list(self._find_nodes(placement)))

    def size(self, placement: Placement, request: Request) -> int:
        """Jobs at once, were the nodes empty."""
        gpus = (_of(load.gpus, kind) for load, kind in self._nodes(placement))
        return sum(count // request.gpus_per_node for count in gpus) // request.nodes

    def room(self, placement: Placement, request: Request) -> int:
        """Jobs that could start now."""
        return sum(n for _, n in self._free_slots(placement, request)) // request.nodes

    def take(self, placement: Placement, request: Request, jobs: int) -> int:
        """Count as many of the jobs as there is room for as started. Returns how many."""
        taken = min(jobs, self.room(placement, request))
        left = taken * request.nodes
        for key, slots in self._free_slots(placement, request):
            self._sent[key] += min(left, slots) * request.gpus_per_node
            left -= min(left, slots)
        return taken

    def _free_slots(
        self, placement: Placement, request: Request
    ) -> Iterator[tuple[tuple[str, str | None], int]]:
        for load, kind in self._nodes(placement):
            free = _of(load.gpus, kind) - _of(load.used, kind) - self._sent[load.name, kind]
            if load.has_free_cores and free > 0:
                yield (load.name, kind), free // request.gpus_per_node

    def _find_nodes(self, placement: Placement) -> Iterator[tuple[NodeLoad, str | None]]:
        """Each node that the placement reaches, once for each GRES type that it takes there."""
        partitions = placement.partition and placement.partition.split(",")
        excluded = set(expand_names(",".join(placement.exclude)))
        seen = set()
        for node in filter(None, map(self._site.nodes.get, placement.node_classes)):
            hosts = set(expand_names(",".join(node.hosts)))
            for load in self._loads:
                if (
                    (load.name, node.gres_type) not in seen
                    and (not partitions or load.partition in partitions)
                    and node.partition in (None, load.partition)
                    and (load.name in hosts if hosts else load.name not in excluded)
                    and load.features.issuperset(node.features)
                ):
                    seen.add((load.name, node.gres_type))
                    yield load, node.gres_type


def _of(gpus: Counter[str | None], kind: str | None) -> int:
    return gpus[kind] if kind else gpus.total()
