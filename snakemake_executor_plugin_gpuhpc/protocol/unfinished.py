"""Record the outputs that a job has begun to write, and keep update() outputs as they were before.

Snakemake has such a record too, but users delete `.snakemake`. So this one has a folder of its own,
which is there only while an output is unfinished. Paths are as the rule has them, and all of this
runs in the working directory.
"""

import hashlib
import json
import os
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

from ..debug import ignoring
from . import outputs
from .atomic import write_atomically
from .shared_files import refresh

FORMAT = 1
FOLDER = Path(".gpuhpc-unfinished")
# While this file is there, Snakemake's marks have not been deleted since the first record was made.
WITNESS = Path(".snakemake/incomplete/gpuhpc")
_UNDONE = Path(".snakemake/gpuhpc/undone-updates")
_TRIES = 4


def begin(paths: Collection[str], updated: Collection[str]) -> None:
    """Record these outputs, and undo what an earlier start has done to the `updated` ones."""
    for _ in range(_TRIES - 1):
        with ignoring(OSError):  # a job that has just ended may have removed the folder
            return _begin(paths, updated)
    # Most jobs can do without a record, in a folder that the user may only read.
    with nullcontext() if updated else ignoring(PermissionError):
        _begin(paths, updated)


def keep_interrupted_updates(updated: Collection[str]) -> Iterator[str]:
    """Copy the outputs that a killed job was updating, since the user may have added to them too.

    Call this before `begin` undoes them. It yields a message for each.
    """
    refresh(map(_record, updated))
    for path in updated:
        if _record(path).exists() and os.path.exists(path):
            copy = _UNDONE / time.strftime("%Y%m%d-%H%M%S") / _record(path).stem / Path(path).name
            copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            outputs.copy(Path(path), copy)
            yield f"puts {path} back as it was before its killed start. The changed one is {copy}"


def distrust(paths: Collection[str]) -> None:
    """Make the next run take these outputs for incomplete, though Snakemake has no such mark."""
    begin(paths, updated=())
    WITNESS.unlink(missing_ok=True)


def undo_updates(updated: Collection[str]) -> None:
    """Put these outputs back as they were before a job that has not succeeded."""
    refresh(map(_record, updated))
    forget(filter(_restore, updated))


def forget(paths: Iterable[str]) -> None:
    """Remove the record of outputs that are whole or absent."""
    for path in paths:
        with ignoring(OSError):
            _record(path).unlink()
            outputs.remove(str(_backup(path).parent))


def recorded() -> dict[str, float]:
    """Return the unfinished outputs, each with the time of its job's latest start."""
    found = {}
    for record in FOLDER.glob("*.json"):
        with ignoring(OSError, ValueError, KeyError):
            found[json.loads(record.read_bytes())["output"]] = record.stat().st_mtime
    return found


def remove_folder_if_empty() -> None:
    with ignoring(OSError), os.scandir(FOLDER) as entries:
        if all(entry.name == ".gitignore" for entry in entries):
            (FOLDER / ".gitignore").unlink(missing_ok=True)
            FOLDER.rmdir()
            WITNESS.unlink()


def _begin(paths: Collection[str], updated: Collection[str]) -> None:
    refresh(map(_record, paths))
    if paths and not (FOLDER / ".gitignore").exists():
        is_new = not FOLDER.is_dir()
        FOLDER.mkdir(exist_ok=True)
        (FOLDER / ".gitignore").write_text("*\n")
        with ignoring(OSError):
            if is_new:
                WITNESS.touch()
    for path in paths:
        if path in updated and not _restore(path):
            _back_up(path)
        write_atomically({_record(path): json.dumps({"format": FORMAT, "output": path})})


def _back_up(path: str) -> None:
    folder = _backup(path).parent
    outputs.remove(str(folder))
    if os.path.exists(path):
        folder.mkdir(mode=Path(path).parent.stat().st_mode)  # as private as the original
        outputs.copy(Path(path), _backup(path))


def _restore(path: str) -> bool:
    """Restore an update() output if it is unfinished, and tell whether it was."""
    if not _record(path).exists():
        return False
    refresh([_backup(path), path])
    if _backup(path).exists():
        outputs.copy(_backup(path), Path(path))
    else:
        outputs.remove(path)
    return True


def _record(path: str) -> Path:
    return FOLDER / f"{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}.json"


def _backup(path: str) -> Path:
    return _record(path).with_suffix("") / "before"
