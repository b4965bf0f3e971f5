"""Hold the whole DAG against the site before anything is submitted."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from ..errors import RequestError
from ..jobs.submitter import Placer
from ..placement.place import Placement
from ..placement.request import Request
from .needs import Needs, remote_jobs, title_of
from .quirks import quick_resource_functions


@dataclass(frozen=True)
class Finding:
    """What becomes of those jobs of one rule or group that ask for the same thing."""

    title: str
    request: Request | None
    placements: tuple[Placement, ...]
    error: str | None
    is_certain: bool


def survey_dag(dag: Any, needs: Needs) -> Counter[Finding]:
    """Each finding with its number of jobs."""
    alike: Counter[tuple[str, Request | str, bool]] = Counter()
    with quick_resource_functions():
        for job in remote_jobs(dag):
            try:
                need = needs.ahead(job)
                alike[title_of(job), need.request, need.is_certain] += 1
            except RequestError as error:
                alike[title_of(job), str(error), True] += 1
    return Counter({find(*key, needs.place): jobs for key, jobs in alike.items()})


def find(title: str, asked: Request | str, is_certain: bool, place: Placer) -> Finding:
    if isinstance(asked, str):
        return Finding(title, None, (), asked, is_certain)
    try:
        return Finding(title, asked, tuple(place(asked)), None, is_certain)
    except RequestError as error:
        return Finding(title, asked, (), str(error), is_certain)


def refuse_misfits(findings: Counter[Finding]) -> None:
    """What is not certain yet is checked again when the job is ready."""
    errors: dict[str, list[str]] = {}
    for finding in findings:
        if finding.error and finding.is_certain:
            errors.setdefault(finding.title, []).append(finding.error)
    if not errors:
        return
    lines = ["nothing was submitted, because:"]
    for title, messages in sorted(errors.items()):
        lines += [f"{title}: {message}" for message in messages[:3]]
        if messages[3:]:
            lines.append(f"{title}: and {len(messages) - 3} more requests like these")
    raise RequestError("\n".join(lines))
