"""Try sample jobs with `sbatch --test-only`, using the options that the executor would send."""

import math
import os
import re
import shutil
from dataclasses import dataclass, replace
from typing import Any, Self

from ..debug import ignoring
from ..errors import RequestError
from ..placement.place import Placement, place
from ..resources.request import Request
from ..site.model import BaseRoute, NodeClass, Route, Site
from ..slurm.commands import Commands
from ..slurm.sbatch import Outcome, SbatchResult, probe

SMALL_MIB = 100  # so little memory that a refusal must be about the option, not the amount
# These outcomes say nothing about the job itself.
INCONCLUSIVE = (Outcome.CAPPED, Outcome.BUSY, Outcome.LOST, Outcome.UNAUTHENTICATED)


@dataclass(frozen=True)
class SampleJob:
    """A job for one route and, if it has GPUs, for one node class."""

    site: Site
    route: BaseRoute
    class_name: str | None
    account: str | None
    request: Request

    @classmethod
    def smallest(
        cls, site: Site, route: BaseRoute, class_name: str | None, account: str | None
    ) -> Self:
        nodes, per_node = route.min_nodes or 1, 0
        if class_name and isinstance(route, Route):
            gpus, nodes = route.min_gpus or 1, route.fewest_nodes(site.nodes[class_name])
            per_node = max(route.min_gpus_per_node.get(class_name, 1), math.ceil(gpus / nodes))
        request = Request(gpus=per_node * nodes, nodes=nodes, tasks=nodes)
        return cls(site, route, class_name, account, request)

    @property
    def node(self) -> NodeClass:
        return self.site.nodes[self.class_name] if self.class_name else NodeClass()

    def with_request(self, **changes: Any) -> Self:
        return replace(self, request=replace(self.request, **changes))

    def placement(self) -> Placement:
        """Raise RequestError if the site file rules the job out."""
        if not (self.class_name and isinstance(self.route, Route)):
            opened = self.route.model_copy(update={"on_request": False})
            return self._place({"cpu_routes": {"tried": opened}})
        # A class called a100 would be selected with all other a100 classes, so rename it.
        alias = f"class-{self.class_name}"
        names = {name: name for name in self.site.nodes} | {self.class_name: alias}
        renamed = {
            "on_request": False,
            "nodes": tuple(names[name] for name in self.route.nodes),
            "min_gpus_per_node": {names[k]: n for k, n in self.route.min_gpus_per_node.items()},
        }
        site_changes = {
            "nodes": {names[name]: node for name, node in self.site.nodes.items()},
            "routes": {"tried": self.route.model_copy(update=renamed)},
        }
        with ignoring(RequestError):
            return self.with_request(models=(alias,))._place(site_changes)
        # Some classes can be selected only together with the others of their model.
        return self.with_request(models=(self.node.model,))._place(site_changes)

    def _place(self, site_changes: dict[str, Any]) -> Placement:
        site = self.site.model_copy(update=site_changes)
        return place(self.request, site, lambda *_: self.account)[0]


class SbatchDryRun:
    """Runs `sbatch --test-only`, once for each distinct list of options."""

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self.answers: dict[tuple[str, ...], SbatchResult] = {}

    def ask(self, job: SampleJob) -> SbatchResult:
        try:
            placement = job.placement()
        except RequestError as error:
            return SbatchResult(Outcome.NOT_SENT, str(error))
        options, command = tuple(placement.sbatch_options()), placement.submit_command
        if not shutil.which(
            os.path.expandvars(command), path=self._commands.environment.get("PATH")
        ):
            return SbatchResult(Outcome.NOT_SENT, f"{command} is not on the PATH")
        if options not in self.answers:
            self.answers[options] = probe(self._commands, options, command)
        return self.answers[options]

    def accepts(self, job: SampleJob) -> bool:
        return self.ask(job).outcome is Outcome.ACCEPTED

    def refuses(self, job: SampleJob) -> bool:
        return self.ask(job).outcome not in (Outcome.ACCEPTED, *INCONCLUSIVE)

    def denies_access(self, job: SampleJob) -> bool:
        """Tell whether the account, QoS or partition is refused, whatever the job asks for."""
        answer = self.ask(job)
        if answer.outcome is Outcome.NOT_SENT:
            return False
        names_it = re.search(r"account(?!ing)|Invalid qos", answer.text, re.IGNORECASE)
        return answer.outcome is Outcome.NO_ACCESS or bool(names_it)
