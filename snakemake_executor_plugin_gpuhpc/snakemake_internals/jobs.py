"""Read and change the private state of Snakemake's jobs and rules."""

import inspect
from collections.abc import Collection
from typing import Any


def group_or_job(job: Any) -> Any:
    """Return what Snakemake would submit for this job."""
    return job.dag._group.get(job, job)


def forget_resources(job: Any) -> None:
    """Make Snakemake evaluate the job's resources again."""
    job._resources = None


def set_cache_key(job: Any, key: str) -> None:
    """Give the job its key for --cache, which Snakemake would compute from the upstream jobs."""
    job.dag.workflow.output_file_cache.provenance_hash_map._hashes[job] = key


def unevaluated(resources: Any) -> dict[str, Any]:
    """Return each resource as a constant or a function."""
    return {name: getattr(value, "_value", value) for name, value in resources.items()}


def default_resources(workflow: Any) -> dict[str, Any]:
    settings = workflow.resource_settings
    older = getattr(settings.default_resources, "parsed", {})
    return unevaluated(getattr(settings, "_parsed_default_resources", older))


def overwritten_resources(rule: Any) -> Collection[str]:
    """Return the names that --set-resources gives for this rule."""
    settings = rule.workflow.resource_settings
    by_rule = getattr(settings, "_parsed_overwrite_resources", settings.overwrite_resources)
    return list(by_rule.get(rule.name, ()))


def is_snakemakes_formula(value: object, formula: str) -> bool:
    """Tell whether a rule's resource is this formula, whose text only its function still has."""
    if not (inspect.isfunction(value) and value.__module__ == "snakemake.resources"):
        return False
    held = inspect.getclosurevars(inspect.unwrap(value)).nonlocals.values()
    return any(isinstance(each, str) and each.startswith(formula) for each in held)
