"""Bring a record of format 1, from a journal or a task file, into today's shape."""

import re
from dataclasses import fields
from typing import Any

from .record import Allocation, Cause

_Data = dict[str, Any]


def migrate(stored: _Data) -> _Data:
    if "preemption_retries" in stored:  # a task file does not say which format its record has
        return stored
    submissions = list(map(_submission, stored.get("submissions", ())))
    for current in submissions[-1:]:
        current["inconclusive_polls"] = stored.get("doubts", 0)
        current["inconclusive_since"] = stored.get("doubted_since", 0)
    renamed = {"preemption_retries": stored.get("budget", 0), "submissions": submissions}
    return stored | renamed | _failure(stored)


def _submission(stored: _Data) -> _Data:
    """Split a submission, which described both the Slurm job and the task in it."""
    pack_size, runs = stored.get("pack_size", 0), stored.get("runs", {})
    allocation = {
        each.name: stored[each.name] for each in fields(Allocation) if each.name in stored
    }
    allocation["array_index"] = stored.get("pack" if pack_size else "index")
    return stored | {
        "allocation": allocation | {"is_shared": bool(pack_size), "tasks": pack_size or 1},
        "index": stored.get("index") or 0,
        "runs": {
            n: run | {"has_ended": run.get("has_step_ended", False)} for n, run in runs.items()
        },
    }


def _failure(stored: _Data) -> _Data:
    """Work out the cause from a Slurm state. The first release had little more than a sentence."""
    reason, state, cause = stored.get("reason", ""), stored.get("end_state"), stored.get("cause")
    if "cause" not in stored and stored.get("phase") == "failed":
        if reason.startswith("was not accepted by sbatch:\n"):
            found = re.findall(r"\n(.*?)\nOptions: ([^\n]*)", reason, re.DOTALL)
            refusals = [{"message": message, "options": options} for message, options in found]
            return {
                "cause": Cause.REFUSED,
                "refusals": refusals,
                "reason": reason.partition(":")[0],
            }
        if re.search(r"exit code 137|\(signal 9\)", reason):
            cause = Cause.KILLED
    if state and stored.get("phase") != "succeeded" and not (cause and state == "FAILED"):
        cause = cause if cause == Cause.REFUSED else Cause.of_state(state)
    return {"cause": cause}
