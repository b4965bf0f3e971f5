"""Run a module from a copy of gpuhpc: python -P start.py MODULE ARGUMENTS.

`code_copy` puts this script into the copy. All modules come from one file beside it, which is read
once. So this script must import only what Python has built in.
"""

import marshal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
    from typing import Any
else:
    ModuleSpec = type(sys.__spec__)

COMPILED, SOURCES = "compiled", "sources"
THIS_PYTHON = (sys.version, sys.base_prefix)
_FOR_WINDOWS = ("nt", "_winapi", "msvcrt")  # the standard library searches for these many times


class Importer:
    """Imports gpuhpc from the copy, and also the standard modules that a job's start needs."""

    def __init__(self, folder: str) -> None:
        stored = _read(f"{folder}/{COMPILED}")
        self._installed = stored["installed"]
        self._is_compiled = stored["cache_tag"] == sys.implementation.cache_tag
        own = stored["own"] if self._is_compiled else _read(f"{folder}/{SOURCES}")["own"]
        self._package, self._first_path = min(own), [*sys.path]
        self._modules = {name: (f"{folder}/{path}", data) for name, (path, data) in own.items()}
        if stored["python"] == THIS_PYTHON:
            self._modules |= stored["standard"]

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self._modules:
            is_hopeless = name in _FOR_WINDOWS and sys.path == self._first_path
            if is_hopeless or name.startswith(f"{self._package}."):
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            return None
        path, data = self._modules[name]
        if data is None:
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, path)  # an extension module
        spec = ModuleSpec(name, self, origin=path, loader_state=self._installed)  # type: ignore[arg-type]
        spec.has_location = True
        if path.endswith("/__init__.py"):
            spec.submodule_search_locations = [path.removesuffix("/__init__.py")]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: "ModuleType") -> None:
        exec(self.get_code(module.__name__), vars(module))

    def get_code(self, name: str) -> "CodeType":
        path, data = self._modules[name]
        return marshal.loads(data) if self._is_compiled else compile(data, path, "exec")

    def iter_modules(self, prefix: str = "") -> list[tuple[str, bool]]:
        """Let Snakemake find the plugin, whether or not one is installed."""
        return [(prefix + self._package, True)]


def _read(path: str) -> "dict[str, Any]":
    with open(path, "rb") as file:
        return dict(marshal.loads(file.read()))


if __name__ == "__main__":
    sys.meta_path.insert(0, Importer(__file__.rpartition("/")[0]))
    import runpy

    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
