"""Import psutil only when it is first used. A short job then ends without paying for it."""

from importlib import import_module
from typing import TYPE_CHECKING


class _LateModule:
    def __getattr__(self, name: str) -> object:
        return getattr(import_module("psutil"), name)


if TYPE_CHECKING:
    import psutil
else:
    psutil = _LateModule()

__all__ = ["psutil"]
