"""Share an allocation's GPUs among the members of a group, so that no two use the same one."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ...protocol.task import Member, Task
from ..environment import DEVICE_VARIABLES, device_variable


class DevicePool:
    def __init__(self, task: Task, variables: Mapping[str, str]) -> None:
        self._task = task
        self._devices = {
            name: variables[name].split(",") for name in DEVICE_VARIABLES if name in variables
        }
        if task.vendor and not self._devices:  # sites that allocate whole nodes set no variable
            name = device_variable(task.vendor)
            self._devices = {name: [str(index) for index in range(task.gpus)]}
        # A slot is an index into the lists of devices.
        self._free = list(range(1 if task.one_at_a_time else task.gpus))
        self._held: dict[str, list[int]] = {}  # by pipeline
        self._unfinished = Counter(member.pipeline for member in task.members)
        self._changed = threading.Condition()

    @contextmanager
    def lend(self, member: Member) -> Iterator[dict[str, str]]:
        """Wait until the member's GPUs are free, and yield the variables that select them."""
        if len(self._task.members) == 1 and member.gpus == self._task.gpus:
            yield {}
            return
        # A pipeline takes all its GPUs at once, or two half-started ones could block each other.
        together = [each for each in self._task.members if each.pipeline == member.pipeline]
        pipeline_gpus = min(self._task.gpus, sum(each.gpus for each in together))
        need = 1 if self._task.one_at_a_time else pipeline_gpus
        with self._changed:
            self._changed.wait_for(lambda: member.pipeline in self._held or len(self._free) >= need)
            if member.pipeline not in self._held:
                self._held[member.pipeline], self._free = self._free[:need], self._free[need:]
                self._changed.notify_all()
            first = sum(each.gpus for each in together[: together.index(member)])
            slots = self._held[member.pipeline][first : first + member.gpus]
        try:
            yield {} if self._task.one_at_a_time else self._variables(slots)
        finally:
            with self._changed:
                self._unfinished[member.pipeline] -= 1
                if not self._unfinished[member.pipeline]:
                    self._free = sorted(self._free + self._held.pop(member.pipeline))
                    self._changed.notify_all()

    def _variables(self, slots: list[int]) -> dict[str, str]:
        chosen = {
            name: ",".join(devices[slot] for slot in slots if slot < len(devices))
            for name, devices in self._devices.items()
        }
        if self._task.vendor == "amd" and "ROCR_VISIBLE_DEVICES" in chosen:
            # HIP reads the other variables as indices into the devices that ROCR leaves visible.
            renumbered = ",".join(map(str, range(len(slots))))
            chosen |= {name: renumbered for name in chosen if name != "ROCR_VISIBLE_DEVICES"}
        return chosen
