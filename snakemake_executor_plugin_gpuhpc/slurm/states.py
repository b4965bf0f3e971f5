"""What Slurm's job states and pending reasons mean."""

import re

# PREEMPTED and NODE_FAIL are final only when the controller says so: sacct shows the same
# while a requeue is under way.
INTERRUPTED = frozenset({"PREEMPTED", "NODE_FAIL", "BOOT_FAIL"})
ENDED = INTERRUPTED | {"COMPLETED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "CANCELLED", "DEADLINE"}
WAITING = frozenset(
    {"PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
)
HOLDING_NODES = frozenset(
    {"RUNNING", "CONFIGURING", "COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT"}
    | {"SUSPENDED", "STOPPED", "POWER_UP_NODE", "UPDATE_DB"}
)
KNOWN = ENDED | WAITING | HOLDING_NODES | {"REVOKED", "LAUNCH_FAILED", "RECONFIG_FAIL"}

_HELD_AFTER_REQUEUE = re.compile(r"requeued.*held|JobHoldMaxRequeue")
_NEVER_CLEARS = re.compile(
    r"PartitionTimeLimit|PartitionConfig|BadConstraints|DependencyNeverSatisfied"
    r"|Invalid(Account|QOS)|(Account|QOS)NotAllowed|not.permitted.to.use|QOSMin"
    r"|Max\w*Per(Job|Node)|ReservationDeleted"
)
_NEEDS_OWN_JOBS_TO_END = re.compile(r"Max(?!Jobs|Submit)\w*PerUser")


def is_held_after_requeue(state: str, reason: str) -> bool:
    return state in ("REQUEUE_HOLD", "SPECIAL_EXIT") or (
        state == "PENDING" and bool(_HELD_AFTER_REQUEUE.search(reason))
    )


def cannot_clear(reason: str, *, nodes: int, user_has_running_jobs: bool) -> bool:
    return (
        bool(_NEVER_CLEARS.search(reason))
        # For one node this only means that the partition's nodes are down.
        or (reason == "PartitionNodeLimit" and nodes > 1)
        or (not user_has_running_jobs and bool(_NEEDS_OWN_JOBS_TO_END.search(reason)))
    )


def node_list(text: str) -> str:
    """Slurm writes placeholders such as 'None assigned' where there is no node."""
    return text if text not in ("None", "n/a") and re.fullmatch(r"[\w.,\[\]-]+", text) else ""


def epoch(text: str) -> int | None:
    return (int(text) or None) if text.isdecimal() else None
