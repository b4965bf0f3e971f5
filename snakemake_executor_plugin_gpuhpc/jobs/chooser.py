"""Of equally good placements take one with room, and keep jobs off nodes that failed."""

import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from ..placement.place import Placement
from ..slurm.commands import Commands, SlurmError
from ..slurm.sbatch import Answer, Outcome, probe
from .pacing import Allowance

_FRESH_SECONDS = 20
_AS_GOOD_AS_NOW_SECONDS = 30
_FAILURES_OF_A_BAD_NODE = 3
_MOST_SUSPECTED_NODES = 5


class Chooser:
    def __init__(self, commands: Commands, excluded: Sequence[str]) -> None:
        self._commands = commands
        self._excluded = tuple(excluded)
        self._failed_nodes: dict[str, None] = {}
        self._failures: Counter[tuple[str, str]] = Counter()
        self._good_nodes: defaultdict[str, set[str]] = defaultdict(set)
        self._refused: set[Placement] = set()
        self._probes: dict[tuple[str, ...], tuple[float, Answer]] = {}
        self._allowance = Allowance(burst=24, seconds=5)
        self._lock = threading.Lock()

    def node_failed(self, nodes: str) -> None:
        with self._lock:
            self._failed_nodes[nodes] = None

    def job_ended(self, rule: str, node: str, *, succeeded: bool) -> None:
        with self._lock:
            if succeeded:
                self._good_nodes[rule].add(node)
            else:
                self._failures[rule, node] += 1

    def refuse(self, placement: Placement, placements: Sequence[Placement]) -> bool:
        """Note that this account may not use it. Returns whether another is left to try."""
        self._refused.add(placement)
        return not self._refused.issuperset(placements)

    def usable(self, placements: Sequence[Placement]) -> list[Placement]:
        """If all were refused, the first: the next refusal then reaches the user."""
        left = [each for each in placements if each not in self._refused]
        is_list_refused = any("," in (p.partition or "") for p in placements if p in self._refused)
        preferred = [each for each in left if is_list_refused or not each.is_fallback]
        return preferred or left or [placements[0]]

    def choose(self, placements: Sequence[Placement], jobs: int) -> Placement:
        def is_outgrown(placement: Placement) -> bool:
            wider = (set(p.node_classes) > set(placement.node_classes) for p in placements)
            return jobs > placement.capacity and any(wider)

        candidates = [each for each in placements if not is_outgrown(each)]
        if len(candidates) == 1:
            return candidates[0]
        starts = {}
        for each in candidates:
            answer = self._probe(each.sbatch_options(self._excluded))
            starts[each] = (answer and answer.start) or math.inf
            if starts[each] <= time.time() + _AS_GOOD_AS_NOW_SECONDS:
                return each
        soonest = min(starts.values()) + _AS_GOOD_AS_NOW_SECONDS
        best = next(each for each in candidates if starts[each] <= soonest)
        # A wait is likely, so let Slurm have every class that a wider placement adds.
        wider = [p for p in candidates if set(p.node_classes) >= set(best.node_classes)]
        return max((p for p in wider if starts[p] <= soonest), key=lambda p: len(p.node_classes))

    def options(self, placement: Placement) -> list[str]:
        """With as many failed nodes excluded as still leave somewhere to run."""
        avoided = self._avoided()
        while avoided:
            options = placement.sbatch_options([*self._excluded, *avoided])
            answer = self._probe(options)
            if answer and answer.outcome is Outcome.ACCEPTED:
                return options
            avoided = avoided[(len(avoided) + 1) // 2 :]
        return placement.sbatch_options(self._excluded)

    def _avoided(self) -> list[str]:
        with self._lock:
            # A node on which a rule only ever fails, while it works elsewhere, is at fault.
            suspects = [
                node
                for (rule, node), failures in self._failures.items()
                if failures >= _FAILURES_OF_A_BAD_NODE
                and self._good_nodes[rule]
                and node not in self._good_nodes[rule]
            ]
            return list(dict.fromkeys([*suspects[:_MOST_SUSPECTED_NODES], *self._failed_nodes]))

    def _probe(self, options: list[str]) -> Answer | None:
        now = time.monotonic()
        asked, answer = self._probes.get(tuple(options), (-math.inf, None))
        if now - asked > _FRESH_SECONDS and now >= self._allowance.next_free:
            self._allowance.spend(now)
            try:
                answer = probe(self._commands, options)
            except SlurmError:
                return None
            self._probes[tuple(options)] = (now, answer)
        return answer
