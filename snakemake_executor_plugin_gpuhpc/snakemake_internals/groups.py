"""Change how Snakemake forms groups of jobs."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from .fingerprint import member_key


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
