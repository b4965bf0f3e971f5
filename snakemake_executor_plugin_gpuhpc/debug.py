"""Ignore exceptions in a way that leaves a line in the debug log."""

import sys
from types import TracebackType


def log_ignored(error: BaseException, depth: int = 1) -> None:
    """Write a debug line for an exception that the caller does not pass on."""
    caller = sys._getframe(depth)
    where = caller.f_globals["__name__"].partition(".")[2], caller.f_lineno
    if logging := sys.modules.get("logging"):  # a job imports it only with --verbose
        log = logging.getLogger(__package__)
        log.debug("%s:%d goes on after %s: %s", *where, type(error).__name__, error)


class ignoring:  # named like contextlib.suppress
    """Ignore these exceptions in a `with` block, and write a debug line for each."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> bool:
        if not isinstance(error, self._kinds):
            return False
        log_ignored(error, depth=2)
        return True
