"""Ask Slurm which partitions a cluster has."""

from collections.abc import Callable
from functools import cache

from ..errors import BackendError
from ..placement.partitions import PartitionSource
from ..scheduling.backends import Backend


def partition_source(backend: Backend, warn: Callable[[str], None]) -> PartitionSource:
    """Make a source that asks each cluster at most once."""

    @cache
    def partitions_of(cluster: str | None) -> frozenset[str] | None:
        try:
            if names := backend.partitions(cluster):
                return names
            cause = "scontrol shows none"
        except BackendError as error:
            cause = str(error)
        warn(f"the rules' partitions are sent without a check, because {cause}")
        return None

    return partitions_of
