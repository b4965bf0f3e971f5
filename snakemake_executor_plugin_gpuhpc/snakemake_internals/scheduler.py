"""Read and change the state of Snakemake's scheduler, which the plugin interface does not offer."""

import asyncio
import threading
from collections.abc import Awaitable
from dataclasses import replace
from typing import Any


def is_stopping(workflow: Any) -> bool:
    """Tell whether Snakemake starts no more jobs, after SIGTERM or after a local rule's failure."""
    scheduler = workflow.scheduler
    return bool(
        scheduler and (scheduler._user_kill or (scheduler._errors and not scheduler.keepgoing))
    )


def forget_running_job(workflow: Any, job: Any) -> None:
    """Stop waiting for a job that never ran. Reporting an error would remove its old outputs."""
    with workflow.scheduler._lock:
        workflow.scheduler.running.discard(job)
    wake_up(workflow.scheduler)


def wake_up(scheduler: Any) -> None:
    """Make the scheduler look for jobs to start."""
    scheduler._open_jobs.release()


def give_up_job(workflow: Any, job: Any) -> None:
    """Count a job as failed, but with no retry, and let the other jobs go on."""
    scheduler = workflow.scheduler
    with scheduler._lock:
        scheduler.failed.add(job)
        scheduler._free_resources(job)
    forget_running_job(workflow, job)


def fail_if_jobs_were_given_up(scheduler: Any) -> None:
    """End the run with an error once nothing is left but the jobs that need those."""
    if scheduler.failed and not scheduler.running:
        scheduler._errors = True


def finish_member(workflow: Any, job: Any) -> None:
    """Count a member of a failed group as finished, so that the jobs that need it can run."""
    workflow.dag._running.add(job)
    asyncio.run(workflow.dag.finish(job))


def merge_wake_ups(scheduler: Any) -> None:
    """Drop the scheduler's pending wake-ups, since the round that has begun serves them all.

    Each round also sets a timer for another round, so the rounds would multiply for ever.
    """
    while scheduler._open_jobs.acquire(blocking=False):
        pass
    if scheduler.job_rate_limiter and not scheduler.workflow.dag.queue_input_jobs:
        cancel_timers()


def keep_retries_of_preemptible_rules(workflow: Any) -> None:
    """Let rules under --preemptible-rules keep their own retries if no other number is given.

    Snakemake would give them None, and crash at the first failure.
    """
    settings = workflow.remote_execution_settings
    if settings.preemptible_retries is None:
        rules = settings.preemptible_rules
        settings.preemptible_rules = replace(rules, rules=frozenset(), all=False)


def cancel_timers() -> None:
    """Cancel the scheduler's timers. One would keep the process alive after the last job."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer) and "JobScheduler" in repr(thread.function):
            thread.cancel()


async def update_with_finished_jobs(dag: Any, jobs: list[Any], update: Awaitable[None]) -> None:
    """Count these jobs as finished, while `update` decides which jobs must run."""
    dag._finished.update(jobs)
    await update
    # With a length of 0, Snakemake would end without its onsuccess hook.
    dag._len = max(1, dag._len - len(jobs))
