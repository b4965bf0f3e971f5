"""Snakemake with timers on gpuhpc's parts.

With BASELINE=hold, jobs are accepted and only held. With BASELINE=dag, a local run ends where
`gpuhpc plan` begins its own work.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from snakemake.cli import main
from snakemake.executors import local

from snakemake_executor_plugin_gpuhpc import Executor, ExecutorSettings


def note(what: str, value: float) -> None:
    with open("measurements", "a") as measurements:
        print(json.dumps([what, value]), file=measurements)


def timed(owner: Any, name: str, what: str, clock: Callable[[], float]) -> None:
    original = getattr(owner, name)

    def call(*args: Any) -> Any:
        began = clock()
        try:
            return original(*args)
        finally:
            note(what, clock() - began)

    setattr(owner, name, call)


def hold(executor: Any, jobs: list[Any]) -> None:
    for job in jobs:
        executor.run_job_pre(job)
        job.register()
    note("held", len(jobs))


if __name__ == "__main__":
    if os.environ.get("BASELINE") == "dag":
        local.Executor.__post_init__ = lambda executor: sys.exit()
    elif os.environ.get("BASELINE") == "hold":
        # The patches still apply. Without them, job selection would take minutes.
        Executor.run_jobs = hold
        Executor.__post_init__ = Executor.cancel = lambda executor: None
    else:
        for owner in (ExecutorSettings, Executor):
            timed(owner, "__post_init__", "start", time.monotonic)
            timed(owner, "__post_init__", "start CPU", time.process_time)
        from snakemake_executor_plugin_gpuhpc.scheduling.supervisor import Supervisor

        timed(Supervisor, "_poll", "poll", time.thread_time)
    main()
