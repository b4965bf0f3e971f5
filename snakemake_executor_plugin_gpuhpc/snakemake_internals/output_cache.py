"""Ask Snakemake's cache of outputs, which --cache turns on, about a job."""

import asyncio
from typing import Any


def is_cached(rule: Any) -> bool:
    workflow = rule.workflow
    if hasattr(workflow, "get_cache_mode"):  # in older versions
        return bool(workflow.get_cache_mode(rule))
    return bool(workflow.workflow_settings.cache is not None and rule.cache and rule.cache.output)


def cache_key(job: Any) -> str:
    """Return the job's key, which needs the upstream jobs. A Snakemake on the node lacks them."""
    cache = job.dag.workflow.output_file_cache
    if not (cache and is_cached(job.rule)):
        return ""
    _ask(cache.provenance_hash_map.get_provenance_hash, job)
    return str(cache.provenance_hash_map._hashes[job])


def can_be_fetched(job: Any) -> bool:
    """Tell whether the job's result is in the cache, and belongs on the shared file system."""
    cache = job.dag.workflow.output_file_cache
    if job.is_group() or not (cache and is_cached(job.rule)):
        return False
    return not any(path.is_storage for path in job.output) and bool(_ask(cache.exists, job))


def fetch(job: Any) -> None:
    """Give the job to the local executor, which takes its result from the cache and reports it."""
    job.dag.workflow.scheduler._local_executor.run_jobs([job])


def _ask(method: Any, job: Any) -> Any:
    workflow = job.dag.workflow
    mode = [workflow.get_cache_mode(job.rule)] if hasattr(workflow, "get_cache_mode") else []
    answer = method(job, *mode)
    return asyncio.run(answer) if asyncio.iscoroutine(answer) else answer
