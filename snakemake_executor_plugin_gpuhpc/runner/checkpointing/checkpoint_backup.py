"""Keep the last whole checkpoint, so that a save that a kill has cut short can be undone.

A program that overwrites its checkpoint destroys the old one first, so that needs a copy. A program
that has been seen to write each save to new files gets hard links, which cost nothing. A file that
only grows, such as a log, needs just its size.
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

from ...debug import ignoring
from ...protocol import outputs
from ...protocol.atomic import write_atomically
from ...protocol.checkpoint_files import backup_folder
from ...protocol.job_log import say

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


class CheckpointBackup:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._root = backup_folder(folder)
        self.files: Files = {}  # those of the last whole checkpoint, with the logs at that time
        self.logs: set[str] = set()  # files that the program keeps open, whatever their names
        self.opened: set[str] = set()  # files that were seen open under their own name
        self._overwritten: set[str] = set()  # the patterns of files that were written in place
        with ignoring(OSError, ValueError, KeyError, TypeError):
            index = json.loads((self._root / "index.json").read_bytes())
            self.files = {name: FileState(*state) for name, state in index["files"].items()}
            self.logs, self.opened = set(index["logs"]), set(index["opened"])
            self._overwritten = set(index["overwritten"])

    def current(self) -> Files:
        found = {}
        for path in outputs.tree(self._folder):
            with ignoring(OSError):
                status = path.lstat()
                if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    state = FileState(status.st_ino, status.st_size, status.st_mtime_ns)
                    found[str(path.relative_to(self._folder))] = state
        return found

    def without_logs(self, files: Files) -> Files:
        return {
            n: f for n, f in files.items() if not (n in self.logs or LOG_OR_TEMPORARY.search(n))
        }

    def update(self, files: Files) -> None:
        """Take these files for the last whole checkpoint, unless one of them changes meanwhile."""
        if not self._folder.is_dir():  # it was deleted or renamed
            return
        old, new = self.without_logs(self.files), self.without_logs(files)
        changed = {name for name in new if new[name] != old.get(name)}
        in_place = (name for name in changed & set(old) if new[name].inode == old[name].inode)
        self._overwritten.update(map(_pattern, in_place))
        needs_no_copy = set(map(_pattern, old)) - self._overwritten
        with ignoring(OSError):
            (self._root / "files").mkdir(parents=True, exist_ok=True)
            if all(self._store(n, new[n], may_link=_pattern(n) in needs_no_copy) for n in changed):
                self.files, self.opened = files, self.opened.intersection(files)
                sets = {"logs": self.logs, "opened": self.opened, "overwritten": self._overwritten}
                text = json.dumps({"format": FORMAT, "files": files, **sets}, default=list)
                write_atomically({self._root / "index.json": text})
            needed = {state.name for state in self.files.values()}
            for name in set(os.listdir(self._root / "files")) - needed:
                os.unlink(self._root / "files" / name)

    def undo_unfinished_save(self) -> Path | None:
        """Put the folder back as it was if a later save is in doubt, and say where that save is."""
        files = self.current()
        # The inodes are left out, since they are others in a copy of the workflow's folder.
        changed = {n: f for n, f in files.items() if f[1:] != self.files.get(n, ())[1:]}
        saved = self.without_logs(changed)
        if all(self._was_renamed_into_place(name, state) for name, state in saved.items()):
            return None
        aside = self._root / time.strftime("unfinished-%Y%m%d-%H%M%S")
        for name, state in changed.items():
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            if name in saved or name not in self.files:
                (self._folder / name).rename(aside / name)
            elif state.size > self.files[name].size:  # it may be results that the checkpoint counts
                shutil.copy2(self._folder / name, aside / name)
                os.truncate(self._folder / name, self.files[name].size)
        for parent in sorted(
            {p for name in changed for p in Path(name).parents[:-1]}, reverse=True
        ):
            with ignoring(OSError):  # an empty folder may pass for a checkpoint
                (self._folder / parent).rmdir()
        for name, state in self.without_logs(self.files).items():
            stored, path = self._root / "files" / state.name, self._folder / name
            if _has_state(stored, state) and not os.path.lexists(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(stored, path, follow_symlinks=False)
                self._overwritten.add(_pattern(name))
        return aside

    def remove(self, *, with_unfinished_saves: bool) -> None:
        shutil.rmtree(self._root / ("" if with_unfinished_saves else "files"), ignore_errors=True)
        with ignoring(OSError):
            (self._root / "index.json").unlink(missing_ok=True)
            if self._root.exists():
                self._root.rmdir()
            self._root.parent.rmdir()

    def _was_renamed_into_place(self, name: str, state: FileState) -> bool:
        is_replaced = name in self.files and state.inode != self.files[name].inode
        return is_replaced and not (name in self.opened or _pattern(name) in self._overwritten)

    def _store(self, name: str, state: FileState, *, may_link: bool) -> bool:
        """Link or copy a file. Return False if it has changed meanwhile."""
        source, target = self._folder / name, self._root / "files" / state.name
        try:
            if not _has_state(target, state):
                target.unlink(missing_ok=True)
                if may_link:
                    outputs.link_or_copy(source, target)
                else:
                    shutil.copy2(source, target, follow_symlinks=False)
            return _has_state(target, state)
        except OSError as error:
            target.unlink(missing_ok=True)
            if is_whole := _has_state(source, state):
                say(f"the checkpoint's {name} has no backup: {error.strerror}")
            return is_whole


def _has_state(path: Path, state: FileState) -> bool:
    with ignoring(OSError):
        status = path.lstat()
        # Some file systems keep only whole seconds of a time that is set.
        times = state.mtime_ns, state.mtime_ns - state.mtime_ns % 10**9
        return status.st_size == state.size and status.st_mtime_ns in times
    return False


def _pattern(name: str) -> str:
    """Return what the names of a file have in common from one save to the next."""
    return re.sub(r"\d+", "#", name)
