"""Keep the last whole checkpoint, so that a save that a kill has cut short can be undone.

A program that overwrites its checkpoint destroys the old one first, so that needs a copy. A program
that has been seen to write each save to new files gets hard links, which cost nothing.
"""

import json
import os
import re
import shutil
import stat
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..debug import ignoring
from . import outputs

FORMAT = 1
LOG_OR_TEMPORARY = re.compile(r"\.(log|out|err|csv|jsonl|new|tmp|part|lock|wandb)$|\.tfevents\.")


class FileState(NamedTuple):
    inode: int
    size: int
    mtime_ns: int

    @property
    def name(self) -> str:
        return "-".join(map(str, self))


Files = Mapping[str, FileState]  # by the path inside the checkpoint folder


def _files_in(folder: Path) -> dict[str, FileState]:
    """Return the files that may be part of a checkpoint."""
    found = {}
    for top, folders, names in os.walk(folder):
        for path in (os.path.join(top, name) for name in (*folders, *names)):
            with ignoring(OSError):
                status = os.lstat(path)
                is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
                if is_file and not LOG_OR_TEMPORARY.search(path):
                    state = FileState(status.st_ino, status.st_size, status.st_mtime_ns)
                    found[os.path.relpath(path, folder)] = state
    return found


class CheckpointBackup:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._root = folder.parents[2] / "checkpoint-backups" / folder.parent.name / folder.name
        self.files: Files = {}  # those of the last whole checkpoint
        self.logs: set[str] = set()  # files that the program keeps open, which are left alone
        self._overwritten: set[str] = set()  # the patterns of files that were written in place
        with ignoring(OSError, ValueError, KeyError, TypeError):
            index = json.loads((self._root / "index.json").read_bytes())
            self.files = {name: FileState(*state) for name, state in index["files"].items()}
            self.logs, self._overwritten = set(index["logs"]), set(index["overwritten"])

    def current(self) -> Files:
        return {n: state for n, state in _files_in(self._folder).items() if n not in self.logs}

    def update(self, files: Files) -> None:
        """Take these files for the last whole checkpoint, unless one of them changes meanwhile."""
        if files == self.files or not self._folder.is_dir():  # it was deleted or renamed
            return
        changed = {name for name in files if files[name] != self.files.get(name)}
        self._overwritten.update(
            _pattern(name) for name in changed & set(self.files) if self._is_same_file(name, files)
        )
        needs_no_copy = set(map(_pattern, self.files)) - self._overwritten
        with ignoring(OSError):
            (self._root / "files").mkdir(parents=True, exist_ok=True)
            for name in changed:
                self._store(name, files[name], may_link=_pattern(name) in needs_no_copy)
            if all(_has_state(self._root / "files" / files[n].name, files[n]) for n in changed):
                index = {"logs": list(self.logs), "overwritten": list(self._overwritten)}
                text = json.dumps({"format": FORMAT, "files": files, **index})
                outputs.write_atomically(self._root / "index.json", text)
                self.files = files
        with ignoring(OSError):
            needed = {state.name for state in self.files.values()}
            for name in set(os.listdir(self._root / "files")) - needed:
                os.unlink(self._root / "files" / name)

    def undo_unfinished_save(self) -> Path | None:
        """Put the last whole checkpoint back if a later one is in doubt, and say where that is."""
        files = self.current()
        changed = [name for name in files if not self._is_unchanged(name, files[name])]
        if all(map(self._was_renamed, changed)):
            return None
        aside = self._root / time.strftime("unfinished-%Y%m%d-%H%M%S")
        for name in changed:
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).rename(aside / name)
            for parent in Path(name).parents[:-1]:  # an empty folder may pass for a checkpoint
                if not _files_in(self._folder / parent):
                    shutil.copytree(self._folder / parent, aside / parent, dirs_exist_ok=True)
                    shutil.rmtree(self._folder / parent)
        for name, state in self.files.items():
            stored, path = self._root / "files" / state.name, self._folder / name
            if _has_state(stored, state) and not os.path.lexists(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(stored, path, follow_symlinks=False)
                self._overwritten.add(_pattern(name))
        return aside

    def remove(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)
        with ignoring(OSError):
            self._root.parent.rmdir()

    def _is_same_file(self, name: str, files: Files) -> bool:
        return files[name].inode == self.files[name].inode

    def _is_unchanged(self, name: str, state: FileState) -> bool:
        """Compare a file without its inode, which is another in a copy of the workflow's folder."""
        return name in self.files and self.files[name][1:] == state[1:]

    def _was_renamed(self, name: str) -> bool:
        """Tell whether a file got its name after its last write, as in an atomic save."""
        status = (self._folder / name).lstat()
        return status.st_ctime_ns > status.st_mtime_ns

    def _store(self, name: str, state: FileState, *, may_link: bool) -> None:
        source, target = self._folder / name, self._root / "files" / state.name
        if _has_state(target, state):
            return
        target.unlink(missing_ok=True)
        if may_link:
            outputs.link_or_copy(source, target)
        else:
            shutil.copy2(source, target, follow_symlinks=False)


def _has_state(path: Path, state: FileState) -> bool:
    with ignoring(OSError):
        status = path.lstat()
        # Some file systems keep only whole seconds of a time that is set.
        return status.st_size == state.size and status.st_mtime_ns in (
            state.mtime_ns,
            state.mtime_ns - state.mtime_ns % 10**9,
        )
    return False


def _pattern(name: str) -> str:
    """Return what the names of a file have in common from one save to the next."""
    return re.sub(r"\d+", "#", name)
