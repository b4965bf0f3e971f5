"""Move files to and from a storage where Snakemake misses it, if each host has its own copies."""

import os
from collections.abc import Iterable
from typing import Any

from snakemake_interface_executor_plugins.settings import SharedFSUsage


async def fetch_checkpoint_outputs(dag: Any, jobs: Iterable[Any] | None) -> None:
    """Fetch the outputs of finished checkpoints, since an input function may list their content."""
    if SharedFSUsage.STORAGE_LOCAL_COPIES in dag.workflow.storage_settings.shared_fs_usage:
        return
    finished = (job for job in dag.jobs if not dag.needrun(job)) if jobs is None else jobs
    for job in [job for job in finished if job.is_checkpoint]:
        for path in job.output if jobs is None or dag.workflow.is_main_process else ():
            if path.is_storage and await path.exists_in_storage():
                if os.path.isdir(path):  # an earlier copy may hold files that are gone now
                    await path.remove(remove_non_empty_dir=True, only_local=True)
                await path.storage_object.managed_retrieve()


async def store_for_other_members(job: Any) -> None:
    """Store the outputs that a later member of the group reads, since it looks for them there."""
    for path in {path for paths in job.dag.depending[job].values() for path in paths}:
        if path.is_storage and (os.path.isfile(path) or os.path.isdir(path)):
            await path.store_in_storage()
