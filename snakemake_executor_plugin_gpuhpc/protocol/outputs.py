"""Remove, touch, copy and protect a job's files in the way that Snakemake does."""

import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

from ..debug import ignoring

_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def remove(path: str, *, with_content: bool = True) -> None:
    """Remove a file, a link or a folder. Without `with_content`, only an empty folder goes."""
    if os.path.islink(path) or os.path.isfile(path) or Path(path).is_fifo():
        os.unlink(path)
    elif os.path.isdir(path) and (with_content or not os.listdir(path)):
        shutil.rmtree(path)


def copy(source: Path, target: Path) -> None:
    """Copy a file or a folder with its times. Where `source` or `target` is a link, follow it."""
    if source.is_dir():
        remove(str(target.resolve()))
        shutil.copytree(source, target.resolve(), symlinks=True)
    else:
        shutil.copy2(source, target)


def link_or_copy(source: Path, target: Path) -> None:
    with ignoring(OSError):
        return os.link(source, target, follow_symlinks=False)
    shutil.copy2(source, target, follow_symlinks=False)


def replace_links_into(folder: Path, paths: Iterable[str], links: Iterable[str]) -> None:
    """Replace each link into `folder`, among `links` and in or among `paths`, by its target."""
    for path in (*(each for top in paths for each in tree(Path(top))), *map(Path, links)):
        if path.is_symlink() and path.exists() and _leads_into(folder, path):
            target = path.resolve()
            path.unlink()
            _copy_out_of(folder, target, path)


def tree(path: Path) -> list[Path]:
    """Return a file, or a folder and all that is in it."""
    found = os.walk(path)
    return [path, *(Path(top, name) for top, folders, files in found for name in folders + files)]


def _copy_out_of(folder: Path, source: Path, target: Path) -> None:
    real = source.resolve()
    if not (real.exists() and _leads_into(folder, real)) or real in source.parents:
        target.symlink_to(real)
    elif real.is_dir():
        target.mkdir()
        for entry in real.iterdir():
            _copy_out_of(folder, entry, target / entry.name)
    else:
        link_or_copy(real, target)


def _leads_into(folder: Path, path: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def timestamp_of(path: str, *, is_directory: bool) -> str:
    """Return the file from which Snakemake takes an output's time."""
    is_real_folder = is_directory and not os.path.islink(path)
    return os.path.join(path, ".snakemake_timestamp") if is_real_folder else path


def create_if_missing(path: str) -> None:
    if not os.path.lexists(path):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).touch()


def touch(path: str) -> None:
    create_if_missing(path)
    os.utime(path, follow_symlinks=False)


def is_read_only(path: str) -> bool:
    return os.path.exists(path) and not os.path.islink(path) and not os.access(path, os.W_OK)


def protect(path: str) -> None:
    """Take write permission away. Everything in a folder gets the folder's mode."""
    mode = os.lstat(path).st_mode & ~_WRITABLE
    for each in reversed(tree(Path(path))):
        if not os.path.islink(each):
            os.chmod(each, mode)
