"""The files that go with a checkpoint folder: one that describes its version, and its backup."""

import json
import os
from pathlib import Path

from ..debug import ignoring
from .atomic import write_atomically
from .versions import Version

FORMAT = 1
# The keys of a version file, beside those of `versions.Version`.
FILES = "files"  # the digests of the programs that the job calls
REPLACED = "replaced"  # a forced rerun or a benchmark repeat has taken its place
KEEP = "keep"
IN_USE = "in_use"  # the start that writes to it has not ended with a whole checkpoint


def version_file(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.json")


def backup_folder(folder: Path) -> Path:
    return folder.parents[2] / "checkpoint-backups" / folder.parent.name / folder.name


def last_started(parent: Path) -> Path:
    """Return the one of a job's folders whose version was written last, or raise ValueError."""
    return max(parent.glob("*.json"), key=os.path.getmtime).with_suffix("")


def read_version(folder: Path) -> Version:
    with ignoring(OSError, ValueError, TypeError):
        return dict(json.loads(version_file(folder).read_bytes()))
    return {}


def write_version(folder: Path, version: Version) -> None:
    write_atomically({version_file(folder): json.dumps({**version, "format": FORMAT})})
