"""The copy of gpuhpc that jobs run from, so that an upgrade changes nothing for them.

The copy is a few files, and `start.py` is written last. The runs of one user share it for as long
as the installed files and the Python stay the same.
"""

import hashlib
import marshal
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from ..debug import ignoring
from ..errors import GpuhpcError
from . import start
from .atomic import write_atomically
from .workspace import Workspace

PACKAGE = __name__.partition(".")[0]
RUNNER = f"{PACKAGE}.runner"
_HERE = Path(__file__).parent.parent
INSTALLED = Path(__spec__.loader_state or _HERE)
CURRENT = _HERE.parent if __spec__.loader_state else None  # the copy that this process runs from
START, BIN = "start.py", "bin"
INSTALLED_BIN = INSTALLED / "runner" / "allocation" / BIN
_MARSHAL_VERSION = 4  # which every supported Python reads
_LIST_MODULES = f"""
import sys
sys.path += sys.argv[1:]
import ast, psutil, runpy, {RUNNER}.__main__
for spec in [getattr(module, "__spec__", None) for module in sys.modules.values()]:
    if spec and spec.has_location and spec.name.partition(".")[0] in sys.stdlib_module_names:
        print(spec.name, spec.origin)
"""


def arguments(module: str, copy: Path | None = CURRENT) -> list[str]:
    """Return Python's arguments to run one of our modules. -P ignores the user's json.py."""
    return ["-P", str(copy / START) if copy else "-m", module]


def make(workspace: Workspace, profiles: Path | None = None) -> Path:
    """Return the copy's folder. A copy that is to run Snakemake itself needs the `profiles`."""
    try:
        folder = CURRENT or _make(workspace, profiles)
        os.utime(folder)  # which keeps it from being pruned
        return folder
    except OSError as error:
        raise GpuhpcError(
            f"gpuhpc cannot copy its code for the jobs to {workspace.code}: {error}"
        ) from None


def _make(workspace: Workspace, profiles: Path | None) -> Path:
    modules = sorted(_modules_in(str(INSTALLED)))
    files = {f"{BIN}/{path.name}": path for path in sorted(INSTALLED_BIN.iterdir())}
    for path in sorted(profiles.glob("*/*.yaml")) if profiles else ():
        files[f"profiles/{path.parent.name}/{path.name}"] = path
    # Like Python itself, take a file for the same while its size and its time are.
    paths = [*modules, *map(str, files.values())]
    stamps = [(path, (status := os.stat(path)).st_size, status.st_mtime_ns) for path in paths]
    key = ascii((os.getuid(), start.THIS_PYTHON, stamps))
    folder = workspace.code / hashlib.sha256(key.encode()).hexdigest()[:16]
    contents: dict[str, Callable[[], bytes]] = {
        **{name: path.read_bytes for name, path in files.items()},
        start.SOURCES: lambda: _stored(own=_own(modules, lambda path: Path(path).read_bytes())),
        start.COMPILED: lambda: _compiled(modules),
        START: Path(start.__file__).read_bytes,
    }
    workspace.code.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    for name, content in contents.items():
        with ignoring(FileNotFoundError):
            os.utime(folder / name)  # many scratch file systems purge files that are not used
            continue
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically({folder / name: content()}, 0o700 if name.startswith(BIN) else 0o600)
    return folder


def _modules_in(package: str) -> Iterator[str]:
    for top, folders, names in os.walk(package):
        folders[:] = set(folders) - {"__pycache__", "profiles", BIN}
        yield from (f"{top}/{name}" for name in names if name.endswith(".py") and name[0] != ".")


def _own(modules: list[str], read: Callable[[str], bytes]) -> dict[str, tuple[str, bytes]]:
    """Return the path in the copy and the content of each module, by its name."""
    found = {}
    for module in modules:
        path = module.removeprefix(f"{INSTALLED.parent}/")
        name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        found[name] = path, read(module)
    return found


def _compiled(modules: list[str]) -> bytes:
    argv = [sys.executable, "-IS", "-c", _LIST_MODULES, str(INSTALLED.parent), *sys.path]
    listing = subprocess.run(argv, capture_output=True).stdout  # without it, jobs only start slower
    standard = (os.fsdecode(line).split(" ", 1) for line in listing.splitlines() if b" /" in line)
    return _stored(
        installed=str(INSTALLED),
        cache_tag=sys.implementation.cache_tag,
        own=_own(modules, _code),
        python=start.THIS_PYTHON,
        standard={n: (path, _code(path) if path.endswith(".py") else None) for n, path in standard},
    )


def _code(path: str) -> bytes:
    from importlib.machinery import SourceFileLoader

    return marshal.dumps(SourceFileLoader("", path).get_code(""))  # which uses __pycache__


def _stored(**values: object) -> bytes:
    return marshal.dumps(values, _MARSHAL_VERSION)
