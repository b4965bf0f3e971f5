"""Make the working directory of `gpuhpc shell`, in which a job's command harms no real output.

Like Snakemake's shadow directory, it has links to the files of the real one. The folders that lead
to the job's outputs and logs are its own, and those files are left out.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from ...protocol import outputs, unfinished
from ...protocol.task import Member, Task
from ..checkpointing import checkpoints

_SOFTWARE = (".snakemake/conda", ".snakemake/singularity")


def make(task: Task, index: int) -> Task:
    """Make the folder, and return a copy of the task that belongs to it."""
    real, member = task.workdir, task.members[index]
    folder = Path(tempfile.mkdtemp(prefix="shell-", dir=task.path.parent))

    def moved(path: str | Path) -> str:
        is_inside = (whole := Path(os.path.normpath(real / path))).is_relative_to(real)
        return str(folder / (whole.relative_to(real) if is_inside else f"outside{whole}"))

    written = {*member.outputs, *member.updated, *task.rule_logs, *filter(None, [member.benchmark])}
    left_out = set(map(moved, (*written, ".snakemake", str(unfinished.FOLDER))))
    latest, programs = checkpoints.look_up(task, member)
    # A program that resolves its own path, or `..` after a `cd`, would leave through a link.
    anchored = [path for path in programs if not os.path.isabs(path) and _uses_own_path(path)]
    left_out.update(map(moved, anchored))
    entered = re.findall(r"\bcd\s+['\"]?([\w./-]+)", member.command)
    own = {Path(moved(f"{path}/x")).parent for path in entered if (real / path).is_dir()}
    own.update(Path(path).parent for path in left_out)
    own.update([parent for path in own for parent in path.parents if parent.is_relative_to(folder)])
    for each in sorted(own):
        _link_entries(real / each.relative_to(folder), each, {*left_out, *map(str, own)})
    (folder / ".snakemake").mkdir()
    for name in _SOFTWARE:
        if (real / name).is_dir():
            (folder / name).symlink_to(real / name)
    for path in filter(os.path.exists, member.updated):
        outputs.copy(Path(path), Path(moved(path)))
    for path in anchored:
        outputs.link_or_copy(Path(path).resolve(), Path(moved(path)))
    if latest.is_dir():
        shutil.copytree(latest, moved(member.checkpoint_dir), symlinks=True)
    os.makedirs(moved(member.checkpoint_dir), exist_ok=True)

    def with_moved_paths(member: Member) -> Member:
        return member._replace(
            checkpoint_dir=moved(member.checkpoint_dir),
            outputs=list(map(moved, member.outputs)),
            command=re.sub(
                rf"{re.escape(str(real))}(?![\w.-])", lambda _: str(folder), member.command
            ),
        )

    copy = task._replace(
        members=list(map(with_moved_paths, task.members)),
        is_for_shell=True,
        done_file=moved(task.done_file),
        path=Path(moved(task.path)),
    )
    copy.path.parent.mkdir(parents=True)
    copy.write(copy.path)
    return copy


def linked_files(folder: Path) -> dict[Path, int]:
    """Return the inodes of the links to real files. A program such as `sed -i` replaces a link."""
    found = {}
    for path in outputs.tree(folder):
        status = path.lstat()
        if path.is_symlink() or (path.is_file() and status.st_nlink > 1):
            found[path.relative_to(folder)] = status.st_ino
    return found


def _uses_own_path(path: str) -> bool:
    is_script = path.endswith((".py", ".sh", ".bash"))
    return is_script and bool(re.search(rb"__file__|readlink|realpath", Path(path).read_bytes()))


def _link_entries(source: Path, target: Path, left_out: Collection[str]) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for entry in source.iterdir() if source.is_dir() else ():
        if str(target / entry.name) not in left_out:
            (target / entry.name).symlink_to(entry)
