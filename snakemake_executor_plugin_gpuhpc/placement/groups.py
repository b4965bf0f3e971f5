"""One request for a group of jobs that share an allocation."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..errors import RequestError
from ..site.catalogue import identify
from ..site.model import Site
from .fitting import Fit
from .request import Request
from .ways import read_constraint_as_model, try_ways

# Jobs joined by pipes, which must run at once. Most have one member.
Pipeline = Sequence[Request]
# Pipelines that do not depend on each other.
Stage = Sequence[Pipeline]

_MUST_AGREE = {
    "vendor": "gpu_manufacturer",
    "cpu_arch": "cpu_arch",
    "partition": "slurm_partition",
    "account": "slurm_account",
    "qos": "qos",
    "constraint": "constraint",
    "cluster": "clusters",
    "reservation": "reservation",
    "checkpoint_signal": "checkpoint_signal",
}


def has_ranks(members: Iterable[Request]) -> bool:
    """Members that launch ranks take the whole allocation, so they run one at a time."""
    return any(member.tasks > 1 for member in members)


def group_request(
    stages: Sequence[Stage], site: Site, max_gpus: int | None = None, max_cores: int | None = None
) -> Request:
    """The widest request that fits the site: what cannot run at once takes turns."""
    members = [member for stage in stages for pipeline in stage for member in pipeline]
    common = _common(members)
    widest = 1 if has_ranks(members) else max(map(len, stages))
    for width in range(widest, 0, -1):
        request = _sized(common, stages, width)
        is_within_caps = request.gpus <= (max_gpus or request.gpus) and (
            request.threads <= (max_cores or request.threads)
        )
        outcomes = try_ways(read_constraint_as_model(request, site), site) if is_within_caps else []
        if any(isinstance(outcome, Fit) for outcome in outcomes):
            break
    return request


def _cores(member: Request) -> int:
    return member.exact_cores or member.threads


def _memory(member: Request) -> int:
    return member.node_memory_mib(_cores(member) * member.tasks_per_node)


def _sized(common: Request, stages: Sequence[Stage], width: int) -> Request:
    def peak(need: Callable[[Request], int]) -> int:
        needs = (sorted((sum(map(need, p)) for p in stage), reverse=True) for stage in stages)
        return max(sum(stage[:width]) for stage in needs)

    lengths = (
        sorted((max(m.minutes or 0 for m in pipeline) for pipeline in stage), reverse=True)
        for stage in stages
    )
    return replace(
        common,
        gpus=peak(lambda member: member.gpus_per_node) * common.nodes,
        threads=peak(_cores),
        mem_mib=peak(_memory) or None,
        minutes=sum(sum(stage[::width]) for stage in lengths) or None,
    )


def _common(members: Sequence[Request]) -> Request:
    def stated(field: str) -> list[int]:
        return [value for member in members if (value := getattr(member, field)) is not None]

    def agreed(field: str) -> object:
        # The group runs where its GPUs are, whatever partition its CPU members would take.
        deciding = [m for m in members if m.gpus and getattr(m, field)] or members
        values = dict.fromkeys(filter(None, (getattr(member, field) for member in deciding)))
        if len(values) > 1:
            raise _conflict(_MUST_AGREE[field], map(str, values))
        return next(iter(values), None)

    def joined(field: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item for member in members for item in getattr(member, field)))

    wishes = {member.preemptible for member in members}
    widest = max(members, key=lambda member: (member.nodes, member.tasks))
    shape = Request(
        models=_common_models([member.models for member in members if member.models]),
        gpu_mem_mib=max(stated("gpu_mem_mib"), default=None),
        preemptible=False if False in wishes else (True in wishes or None),
        nodes=widest.nodes,
        tasks=max(member.tasks for member in members),
        spread=widest.spread and not any(member.gpus for member in members),
        gpus_per_task=widest.gpus_per_task if all(m.gpus <= widest.gpus for m in members) else None,
        resumable=all(member.resumable for member in members),
        slice_minutes=min(stated("slice_minutes"), default=None),
        checkpoint_seconds=max(stated("checkpoint_seconds"), default=None),
    )
    fields: dict[str, Any] = {field: agreed(field) for field in _MUST_AGREE}
    fields |= {field: joined(field) for field in ("other_gres", "exclude", "extra", "notes")}
    return replace(shape, **fields)


def _common_models(lists: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    def serves(offered: str, wanted: str) -> bool:
        return identify(wanted).accepts(identify(offered), identify(offered).stated_memory_mib)

    named = dict.fromkeys(model for models in lists for model in models)
    common = [m for m in named if all(any(serves(m, w) for w in wanted) for wanted in lists)]
    if named and not common:
        raise _conflict("gpu_model", dict.fromkeys(",".join(models) for models in lists))
    return tuple(common)


def _conflict(resource: str, values: Iterable[str]) -> RequestError:
    return RequestError(
        f"its members share one allocation but differ in {resource}: {' and '.join(values)}. "
        "Make them agree, or put them in different groups."
    )
