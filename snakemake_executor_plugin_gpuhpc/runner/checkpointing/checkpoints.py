"""Decide which checkpoint folder a job starts from. This is the only place that decides it.

A job has one folder for each version of its work, all in the same parent. Next to each folder is
a small JSON file that describes its version. All of this runs in the working directory.
"""

import os
import shlex
import shutil
from collections.abc import Collection
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from ...debug import ignoring
from ...protocol import outputs
from ...protocol.checkpoint_files import (
    FILES,
    IN_USE,
    KEEP,
    REPLACED,
    last_started,
    read_version,
    version_file,
    write_version,
)
from ...protocol.shared_files import refresh
from ...protocol.stamps import comparable, input_version, stamps_of
from ...protocol.task import Member, Task, label_of
from ...protocol.versions import TRIGGERS, Version, changes
from ..notices import Notices
from .checkpoint_backup import CheckpointBackup
from .code_files import digest_of, digests_of_code


class Choice(NamedTuple):
    folder: Path
    message: str  # follows the job's name; empty unless a checkpoint is skipped or carried over


def begin(task: Task, member: Member, notices: Notices) -> Member:
    """Make the member's folder ready for a start, and return the member with that folder."""
    if member.is_repeated:
        set_all_aside(member)
    version = _version_now(task, member)
    folder, message = choose(Path(member.checkpoint_dir), version)
    messages = [message]
    folder.mkdir(parents=True, exist_ok=True)
    refresh(folder.rglob("*"))  # another node may have saved here since this one last looked
    backup = CheckpointBackup(folder)
    if read_version(folder).get(IN_USE) and (aside := backup.undo_unfinished_save()):
        has_earlier = any(folder.iterdir())
        messages.append(
            "may have been stopped in the middle of a save, so it "
            + ("continues from its last whole checkpoint" if has_earlier else "starts clean")
            + f". The files of that save are in {aside}"
        )
    if (files := backup.current()) or backup.files:
        backup.update(files)
    stored = read_version(folder) if files else {}
    if not stored.get(KEEP) and FILES in stored:  # a file that is new is the job's own
        known = {path: each for path, each in version[FILES].items() if path in stored[FILES]}
        version = {**version, FILES: known}
    write_version(folder, {**version, IN_USE: True})
    for message in filter(None, messages):
        notices.tell(f"{label_of(member.rule, member.wildcards)} {message}")
    return member._replace(checkpoint_dir=str(folder))


def check_again(task: Task, member: Member, notices: Notices) -> None:
    """Set the checkpoint aside if the work has changed since `begin`, as a group's later member."""
    folder, version = Path(member.checkpoint_dir), _version_now(task, member)
    stored = read_version(folder)
    if (changed := _changes(stored, version)) and any(folder.iterdir()):
        aside = _unused_name(folder, list(folder.parent.iterdir()))
        write_version(aside, {**stored, IN_USE: False})
        folder.rename(aside)
        folder.mkdir()
        label = label_of(member.rule, member.wildcards)
        notices.tell(f"{label} {_describe_set_aside(aside, changed)}")
    if not any(folder.iterdir()):
        write_version(folder, {**version, IN_USE: True})


def _version_now(task: Task, member: Member) -> Version:
    """Return the submitted version, with the inputs and the programs as they are at this start."""
    version = dict(member.version)
    stamps = stamps_of(member.input_stamps)
    if comparable(stamps) != member.input_stamps:
        version |= input_version(stamps, task.max_checksum_size, upstream=[])
    own = {*member.outputs, *task.rule_logs, *(str(task.workdir / p) for p in member.updated)}
    text = f"{member.command}\n{member.source}"
    version[FILES] = digests_of_code(text, member.script, task.workdir, own)
    return version


def look_up(task: Task, member: Member) -> tuple[Path, list[str]]:
    """Return the folder that the member would start from, and its programs. Change nothing."""
    version = _version_now(task, member)
    return choose(Path(member.checkpoint_dir), version).folder, list(version[FILES])


def choose(default: Path, version: Version) -> Choice:
    """Choose the latest checkpoint of this version.

    If there is none, choose `default`, which is the folder that is named after the submitted work.
    """
    existing, message = _folders_latest_first(default.parent), ""
    if kept := [folder for folder in existing if read_version(folder).get(KEEP)]:
        folder = max(kept, key=lambda folder: version_file(folder).stat().st_mtime)
        return Choice(folder, f"continues from the checkpoint that was carried over: {folder}")
    for folder in existing:
        stored = read_version(folder)
        changed = _changes(stored, version)
        if not changed or (folder == default and not stored):
            return Choice(folder, message)
        message = message or _describe_set_aside(folder, changed)
    return Choice(_unused_name(default, existing), message)


def set_all_aside(member: Member) -> None:
    """Make the job's next start a clean one."""
    for folder in _folders_latest_first(Path(member.checkpoint_dir).parent):
        write_version(folder, {**read_version(folder), REPLACED: True})


def edited_since_start(member: Member) -> list[str]:
    """Return the programs that have changed since the job, which is running, was started."""
    parent = Path(member.checkpoint_dir).parent
    refresh([parent])
    with ignoring(OSError, ValueError):
        files = read_version(last_started(parent)).get(FILES, {})
        return [path for path in sorted(files) if digest_of(Path(path)) != files[path]]
    return []


def keep(folder: Path) -> None:
    """Make the job's next start use this folder, even if the job has changed."""
    write_version(folder, {**read_version(folder), KEEP: True})


def after_command(folder: str, member: Member, files: Collection[str]) -> None:
    """Make the files of a command that has succeeded independent of its checkpoint folder."""
    refresh([folder])
    if os.path.isdir(folder) and os.listdir(folder):
        # A program may also leave a link such as best.pt beside its declared outputs.
        parents = filter(os.path.isdir, {os.path.dirname(path) or "." for path in files})
        beside = [each.path for top in parents for each in os.scandir(top) if each.is_symlink()]
        outputs.replace_links_into(Path(folder), files, beside)
        if member.is_repeated:  # the next repeat must do all the work too
            shutil.rmtree(folder)
            os.mkdir(folder)


def mark_whole(folder: Path) -> None:
    """Record that the program has ended between two saves."""
    with ignoring(OSError):
        write_version(folder, {**read_version(folder), IN_USE: False})


def tidy(folder: Path, *, succeeded: bool) -> None:
    """Remove the folder if the job has succeeded, or if it is empty. Other versions stay."""
    if succeeded:
        shutil.rmtree(folder, ignore_errors=True)
    with ignoring(OSError):
        if folder.exists():
            folder.rmdir()
        CheckpointBackup(folder).remove(with_unfinished_saves=succeeded)
        version_file(folder).unlink(missing_ok=True)
        folder.parent.rmdir()


def _changes(stored: Version, version: Version) -> list[str]:
    """Return a phrase for each reason why a stored checkpoint is not that of this version."""
    before, now = stored.get(FILES, {}), version.get(FILES, {})
    # A file that only one of them has may be one that the job has written.
    edited = sorted(path for path in before.keys() & now.keys() if before[path] != now[path])
    found = changes(stored, version, TRIGGERS)
    if edited:
        others = f" and {len(edited) - 3} more" if len(edited) > 3 else ""
        found.append(f"{', '.join(edited[:3])}{others} changed")
    if stored.get(REPLACED):
        found.append("a forced rerun or a benchmark repeat must start clean")
    return found


def _describe_set_aside(folder: Path, changed: list[str]) -> str:
    return (
        f"starts without its latest checkpoint, because {' and '.join(changed)}. That checkpoint "
        "is kept until you delete it. To continue from it, stop Snakemake with Ctrl-C, run this "
        "command, and restart Snakemake:\n"
        f"  gpuhpc keep-checkpoint {shlex.quote(str(folder))}"
    )


def _unused_name(default: Path, used: list[Path]) -> Path:
    names = chain([default], (Path(f"{default}-{number}") for number in count(2)))
    return next(name for name in names if name not in used)


def _folders_latest_first(parent: Path) -> list[Path]:
    """Return the job's folders that are not empty, the most recently written first."""
    refresh([parent])
    refresh(parent.glob("*"))
    mtimes: dict[Path, float] = {}
    for entry in parent.glob("*/*"):
        with ignoring(OSError):
            mtimes[entry.parent] = max(entry.lstat().st_mtime, mtimes.get(entry.parent, 0))
    return sorted(mtimes, key=mtimes.__getitem__, reverse=True)
