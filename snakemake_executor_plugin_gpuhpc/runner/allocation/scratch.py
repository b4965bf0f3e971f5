"""Point a job's TMPDIR at the node's scratch."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from ...protocol.job_log import say

_JOB_ID = re.compile(r"\$\{?SLURM_JOB_?ID\b")


@contextmanager
def using_scratch(template: str | None) -> Iterator[None]:
    """Make the folder if the site has not, and then also remove it at the end."""
    is_ours, path = False, os.path.expanduser(os.path.expandvars(template or ""))
    try:
        if "$" in path:
            say(f"the scratch folder {path} is not used, because a variable in it is not set")
        elif path:
            # Other jobs may use a folder whose name does not have this job's id.
            is_ours = not os.path.isdir(path) and bool(_JOB_ID.search(template or ""))
            os.makedirs(path, mode=0o700, exist_ok=True)
            os.environ["TMPDIR"], tempfile.tempdir = path, None
    except OSError as error:
        say(f"the scratch folder {path} is not used, because it cannot be made: {error.strerror}")
    try:
        yield
    finally:
        if is_ours:
            shutil.rmtree(path, ignore_errors=True)
