"""What Slurm's job states and pending reasons mean."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

# PREEMPTED and NODE_FAIL are final only when the controller says so: sacct shows the same
# while a requeue is under way.
INTERRUPTED = frozenset({"PREEMPTED", "NODE_FAIL", "BOOT_FAIL"})
ENDED = INTERRUPTED | {"COMPLETED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "CANCELLED", "DEADLINE"}
WAITING = frozenset(
    {"PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
    | {"EXPEDITING"}
)
HOLDING_NODES = frozenset(
    {"RUNNING", "CONFIGURING", "COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT"}
    | {"SUSPENDED", "STOPPED", "POWER_UP_NODE", "UPDATE_DB"}
)
KNOWN = ENDED | WAITING | HOLDING_NODES | {"REVOKED", "LAUNCH_FAILED", "RECONFIG_FAIL"}

_HELD_AFTER_REQUEUE = re.compile(r"requeued.*held|JobHoldMaxRequeue")
# Each of these is a fault of the request itself, so it stays true however old the reason is.
# Per-user limits are not listed, since earlier jobs may cause them. Nor is InvalidAccount, which
# also shows while slurmdbd is down. `backends/limits.py` looks into those.
PERMANENT_REASONS = (
    *("PartitionTimeLimit", "DependencyNeverSatisfied", "ReservationDeleted"),
    *("AccountNotAllowed", "QOSNotAllowed", "*not?permitted?to?use*"),
    *("QOSMin*", "*Max*PerJob*", "*Max*PerNode*", "MaxMemPerLimit"),
)


def is_held_after_requeue(state: str, reason: str) -> bool:
    return state in ("REQUEUE_HOLD", "SPECIAL_EXIT") or (
        state == "PENDING" and bool(_HELD_AFTER_REQUEUE.search(reason))
    )


def is_permanent_reason(reason: str, patterns: Iterable[str] = PERMANENT_REASONS) -> bool:
    return any(fnmatchcase(reason, pattern) for pattern in patterns)


def node_list(text: str) -> str:
    """Return the host list, or nothing for a placeholder such as 'None assigned'."""
    return text if text not in ("None", "n/a") and re.fullmatch(r"[\w.,\[\]-]+", text) else ""


def epoch(text: str) -> int | None:
    return (int(text) or None) if text.isdecimal() else None
