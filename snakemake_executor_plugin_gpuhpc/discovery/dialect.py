"""Find by trial what no command shows: the spelling that a site takes, and its own rules."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..site.model import BaseRoute, Dialect, Site
from ..slurm.sbatch import Answer, Outcome
from .trials import SMALL_MIB, Prober, Trial

AnyRoute = TypeVar("AnyRoute", bound=BaseRoute)

_BARE = {"task_flag": "none", "cpu_flag": "none"}
_SPELLINGS: tuple[dict[str, str], ...] = (
    {},
    {"gpu_flag": "gpus"},
    {"gpu_flag": "gpus-per-node"},
    {"task_flag": "ntasks-per-node"},
    {"cpu_flag": "cpus-per-gpu"},
    {"gpu_flag": "gpus", "cpu_flag": "cpus-per-gpu"},
    {"task_flag": "none"},
    {"cpu_flag": "none"},
    _BARE,
    {"gpu_flag": "gpus", **_BARE},
)
# Elsewhere a job that asks for no GPU is accepted too, and then has none.
_FOR_WHOLE_NODES = ({"gpu_flag": "none"}, {"gpu_flag": "none", **_BARE})
_DEFAULT_MINUTES = 60
_GIB = 1024


def speaking(route: AnyRoute, **changes: Any) -> AnyRoute:
    dialect = (route.dialect or Dialect()).model_dump(exclude_unset=True) | changes
    return route.model_copy(update={"dialect": Dialect(**dialect)})


def respellings(route: AnyRoute, *, whole_nodes: bool) -> Iterator[AnyRoute]:
    """Each also names a time, which some sites insist on and none objects to."""
    minutes = min(_DEFAULT_MINUTES, route.max_time or _DEFAULT_MINUTES)
    timed = route.model_copy(update={"default_time": minutes})
    for changes in (*_SPELLINGS, *(_FOR_WHOLE_NODES if whole_nodes else ())):
        yield speaking(timed, **changes)


def is_about_access(answer: Answer) -> bool:
    """If so, no other spelling or size will help."""
    says_so = re.search(r"account(?!ing)|Invalid qos", answer.text, re.IGNORECASE)
    return answer.outcome is Outcome.NO_ACCESS or bool(says_so)


def with_share_of_cores(trial: Trial, gpus_per_node: int) -> Trial:
    node = trial.node
    share = max(1, (node.cores or 1) // (node.gpus or 1))
    return trial.asking(gpus=gpus_per_node * trial.request.nodes, threads=share * gpus_per_node)


def gpu_counts(trial: Trial) -> range:
    """For one node, within the route's limits."""
    fewest = trial.request.gpus_per_node
    allowed = (getattr(trial.route, "max_gpus", None) or 1_000) // trial.request.nodes
    return range(fewest, max(fewest, min(trial.node.gpus or fewest, allowed)) + 1)


def smallest_accepted(prober: Prober, trial: Trial) -> Trial | None:
    """A site may keep a class for large jobs, or insist on cores with each GPU."""
    if prober.accepts(trial):
        return trial
    if not trial.class_name or is_about_access(prober.ask(trial)):
        return None
    counts = gpu_counts(trial)
    if not prober.accepts(with_share_of_cores(trial, counts[-1])):
        return None
    roomy = next(t for n in counts if prober.accepts(t := with_share_of_cores(trial, n)))
    per_node, share = roomy.request.gpus_per_node, roomy.request.threads
    if prober.accepts(roomy.asking(threads=1)):
        return roomy.asking(threads=1)
    cores = range(share, 0, -per_node)
    return roomy.asking(threads=_last(cores, lambda n: prober.accepts(roomy.asking(threads=n))))


def with_cpu_flag(prober: Prober, trial: Trial) -> Trial:
    """Where cores come with each GPU, the accepted job named none, so that is still untried."""
    share = (trial.node.default_cores_per_gpu or 0) * trial.request.gpus_per_node
    if not share or not prober.refuses(trial.asking(cpus_per_task=share)):
        return trial
    per_gpu = replace(trial, route=speaking(trial.route, cpu_flag="cpus-per-gpu"))
    if prober.accepts(per_gpu.asking(cpus_per_task=share)):
        return per_gpu
    return replace(trial, route=speaking(trial.route, cpu_flag="none"))


def memory_flag(prober: Prober, trial: Trial) -> str:
    """`trial` is an accepted job that names no memory."""
    per_node = not prober.refuses(trial.asking(mem_mib=SMALL_MIB))
    per_core = not prober.refuses(trial.asking(mem_per_cpu_mib=SMALL_MIB))
    if per_node:
        return "any" if per_core else "mem"
    return "mem-per-cpu" if per_core else "none"


def caps_per_gpu(prober: Prober, trial: Trial) -> dict[str, int]:
    """The cores and memory that an accepted job may grow to, if less than the node has."""
    node, route, gpus = trial.node, trial.route, trial.request.gpus_per_node
    caps = {}
    cores = min(filter(None, (node.cores, route.max_cores)), default=0)
    if cores and prober.refuses(trial.asking(threads=cores)):
        counts = range(trial.request.threads, cores)
        threads = _last(counts, lambda n: not prober.refuses(trial.asking(threads=n)))
        caps["max_cores_per_gpu"] = max(1, threads // gpus)
        cores = threads
    # With every core that it may have, so that a cap on memory for each core is not in the way.
    large = trial.asking(threads=cores or 1)
    ram = min(filter(None, (node.ram, route.max_ram)), default=0) // (cores or 1) * (cores or 1)
    if ram > _GIB and prober.refuses(large.asking(mem_mib=ram)):
        sizes = range(_GIB, ram, _GIB)
        most = _last(sizes, lambda n: not prober.refuses(large.asking(mem_mib=n)))
        caps["max_ram_per_gpu"] = most // gpus
    return caps


def takes_untyped(prober: Prober, trial: Trial) -> bool:
    assert trial.class_name
    nodes = {trial.class_name: trial.node.model_copy(update={"gres_type": None, "features": ()})}
    site: Site = trial.site.model_copy(update={"nodes": nodes})
    route = trial.route.model_copy(update={"nodes": ()})
    return prober.accepts(replace(trial, site=site, route=route))


def takes_alternatives(prober: Prober, trial: Trial, other_feature: str) -> bool:
    return not prober.refuses(trial.asking(constraint=f"{trial.node.features[0]}|{other_feature}"))


def _last(values: Sequence[int], holds: Callable[[int], bool]) -> int:
    """By bisection. The first value is taken to hold."""
    low, high = 0, len(values) - 1
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if holds(values[middle]) else (low, middle - 1)
    return values[low]
