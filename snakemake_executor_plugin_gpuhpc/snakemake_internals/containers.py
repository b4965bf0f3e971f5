"""Let a workflow use containers where only the compute nodes have Apptainer."""

import os
import shutil
from typing import Any


def has_apptainer() -> bool:
    return bool(shutil.which("apptainer") or shutil.which("singularity"))


def pull_if_missing(original: Any, image: Any, *args: Any, **kwargs: Any) -> None:
    """Stand in for Snakemake's pull, which wants Apptainer even for an image that is there."""
    if has_apptainer() or not (image.is_local or os.path.exists(image.path)):
        original(image, *args, **kwargs)
