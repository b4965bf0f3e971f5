"""Reserve one chosen core.

A reservation cannot name a core, so fillers first take those that Slurm would give before it.
"""

import contextlib
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator

from ..slurm.hostlist import expand_names
from .config import current_user
from .layout import fields_of
from .programs import SandboxError


class CoreReserver:
    def __init__(self, run: Callable[..., str], node: str, cores: int) -> None:
        self._run = run
        self._node = node
        self._cores = cores

    def reserve(self, stem: str, core: int) -> str | None:
        """The reservation's name, unless Slurm refuses to make it."""
        name = f"{stem}-core{core}"
        try:
            with contextlib.ExitStack() as fillers:
                for number, count in enumerate(self._given_before(core, f"{stem}-trial")):
                    fillers.enter_context(self._holding(f"{stem}-filler{number}", count))
                self._create(name, 1)
        except SandboxError:
            return None
        return name

    def _given_before(self, core: int, trial: str) -> Iterator[int]:
        """The size of each filler, once those before it are held.

        22.05 gives the lowest cores. Later versions give idle ones first, and say which they gave.
        """
        with self._holding(trial, 1):
            says_which = bool(self._cores_of(trial))
        if not says_which:
            yield from filter(None, [len(set(range(core)) - self._reserved_already())])
            return

        def reaches_it(count: int) -> bool:
            try:
                with self._holding(trial, count):
                    return core in (self._cores_of(trial) or [core])  # a whole node lists none
            except SandboxError:
                return True  # more than are left

        while count := bisect_left(range(1, self._cores), True, key=reaches_it):
            yield count

    @contextlib.contextmanager
    def _holding(self, name: str, count: int) -> Iterator[None]:
        self._create(name, count)
        try:
            yield
        finally:
            self._run("scontrol", "delete", f"ReservationName={name}")

    def _create(self, name: str, count: int) -> None:
        self._run(
            *("scontrol", "create", "reservation", f"ReservationName={name}"),
            *(f"Nodes={self._node}", f"CoreCnt={count}", f"Users={current_user()}"),
            *("StartTime=now", "Duration=1-0", "Flags=IGNORE_JOBS"),
        )

    def _cores_of(self, name: str) -> list[int]:
        listed = fields_of(self._run("scontrol", "-o", "show", "reservation", name)).get("coreids")
        return list(map(int, expand_names(f"[{listed}]"))) if listed else []

    def _reserved_already(self) -> set[int]:
        """By preemptors that wait out a grace time. Slurm does not say which; their names do."""
        lines = self._run("scontrol", "-o", "show", "reservation").splitlines()
        here = (fields for fields in map(fields_of, lines) if fields.get("nodes") == self._node)
        names = (re.search(r"-core(\d+)$", each["reservationname"]) for each in here)
        return {int(name[1]) for name in names if name}
