"""Let a workflow use containers where only the compute nodes have Apptainer."""

import os
import shutil
from typing import Any

from ..errors import GpuhpcError


def has_apptainer() -> bool:
    return bool(shutil.which("apptainer") or shutil.which("singularity"))


def pull_if_missing(original: Any, image: Any, *args: Any, **kwargs: Any) -> None:
    """Stand in for Snakemake's pull, which wants Apptainer even for an image that is there."""
    if has_apptainer() or not (image.is_local or os.path.exists(image.path)):
        original(image, *args, **kwargs)


def refuse_local_jobs(workflow: Any) -> None:
    """Refuse a run in which a job would need Apptainer on this host, and it has none."""
    if workflow.dag.container_imgs and not has_apptainer():
        for job in workflow.dag.needrun_jobs():
            if job.is_local and not job.rule.norun and job.container_img:
                raise GpuhpcError(
                    f"rule {job.rule.name} is a local rule with a container, and apptainer is not "
                    "on this host's PATH. Load it, or let the rule run in Slurm."
                )
