"""Find something that only one job holds, so that a job that asks for it preempts only that job.

From Slurm 23.02 on it is a license. Slurm 22.05 does not preempt for licenses, so there it is a
reservation of one core, which the newest versions refuse for a core that is in use.
"""

import contextlib
import re
from collections.abc import Callable

from ..debug import ignoring
from .config import PREEMPTION_LICENSES, current_user
from .layout import fields_of
from .programs import SandboxError


def give_license(run: Callable[..., str], job_id: str) -> str | None:
    """Give a running job a license that no other job has, and return its name."""
    rows = run("squeue", "-ahr", "--Format=JobArrayID:|,Licenses:|").splitlines()
    held = {
        job: [] if names == "(null)" else names.split(",")
        for job, names, _ in (row.split("|") for row in rows)
    }
    own = held.pop(job_id, [])
    taken = {entry.partition(":")[0] for entries in held.values() for entry in entries}
    kept = [entry for entry in own if entry.partition(":")[0] not in PREEMPTION_LICENSES]
    if name := next((name for name in PREEMPTION_LICENSES if name not in taken), None):
        with ignoring(SandboxError):
            run("scontrol", "update", f"JobId={job_id}", f"Licenses={','.join([*kept, name])}")
            return name
    return None


def reserve_core(run: Callable[..., str], node: str, core: int, prefix: str) -> str | None:
    """Reserve the core and return the reservation's name, or None if Slurm refuses."""

    def create(name: str, count: int) -> None:
        run(
            *("scontrol", "create", "reservation", f"ReservationName={name}"),
            *(f"Nodes={node}", f"CoreCnt={count}", f"Users={current_user()}"),
            *("StartTime=now", "Duration=1-0", "Flags=IGNORE_JOBS"),
        )

    name, filler = f"{prefix}-core{core}", f"{prefix}-filler"
    with ignoring(SandboxError), contextlib.ExitStack() as afterwards:
        # A reservation cannot name a core. It gets the lowest one that is not reserved.
        if count := len(set(range(core)) - _reserved_cores(run, node)):
            create(filler, count)
            afterwards.callback(run, "scontrol", "delete", f"ReservationName={filler}")
        create(name, 1)
        return name
    return None


def _reserved_cores(run: Callable[..., str], node: str) -> set[int]:
    """Return the cores that earlier calls still hold. Slurm 22.05 shows only the names."""
    lines = run("scontrol", "-o", "show", "reservation").splitlines()
    on_node = (fields for fields in map(fields_of, lines) if fields.get("nodes") == node)
    matches = (re.search(r"-core(\d+)$", fields["reservationname"]) for fields in on_node)
    return {int(match[1]) for match in matches if match}
