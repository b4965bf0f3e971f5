"""Change how Snakemake forms groups of jobs, and how it adds up their resources."""

from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ..debug import ignoring
from ..resources.aliases import GPU_TOTALS, RESOURCE_NAMES, field_of
from .fingerprint import member_key

# Snakemake schedules by these, so it still adds them up over a group.
_SUMMED_BY_SNAKEMAKE = {*GPU_TOTALS, "mem_mb", "disk_mb", "runtime"}


def keep_submitted_groups(
    submitted_groups: Callable[[Any], dict[str, str]], original: Any, dag: Any
) -> None:
    """Join the groups whose members are in one Slurm job, and let Snakemake pair the others."""
    record_of = submitted_groups(dag) if dag._group and dag.workflow.is_main_process else {}
    parts = defaultdict(list)
    for group in {id(group): group for group in dag._group.values() if record_of}.values():
        if records := set(filter(None, (record_of.get(member_key(job)) for job in group))):
            parts[group.groupid, min(records)].append(group)
    kept: dict[Any, Any] = {}
    for whole, *others in parts.values():
        for other in others:
            whole.merge(other)
        whole.finalize()
        kept |= dict.fromkeys(whole, whole)
    dag._group = {job: group for job, group in dag._group.items() if job not in kept}
    original(dag)
    dag._group |= kept


def merge_without_our_resources(
    original: Any, toposorted_jobs: Any, *args: Any, **kwargs: Any
) -> Any:
    """Hide the resources that `placement.groups` merges from Snakemake's own merge."""

    def is_ours(name: str, value: object) -> bool:
        is_our_text = isinstance(value, str) and field_of(name) is not None
        return is_our_text or (name in RESOURCE_NAMES and name not in _SUMMED_BY_SNAKEMAKE)

    stages: list[list[SimpleNamespace]] = [[] for _ in toposorted_jobs]
    for stage, jobs in zip(stages, toposorted_jobs, strict=True):
        for job in jobs:
            with ignoring(FileNotFoundError):  # as Snakemake does, for an input made in the group
                kept = {name: v for name, v in job.resources.items() if not is_ours(name, v)}
                stage.append(SimpleNamespace(resources=kept, pipe_group=job.pipe_group))
    return original(stages, *args, **kwargs)
