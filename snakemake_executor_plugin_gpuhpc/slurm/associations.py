"""Read the user's accounts and their limits from sacctmgr."""

import os
import pwd
from dataclasses import dataclass, field

from ..debug import ignoring
from .commands import Commands
from .qos import SHARED_LIMITS, Limits, limits_in, names_in, rows_in, sacctmgr_show

_LIMITS = (*SHARED_LIMITS, "maxsubmit")
_FIELDS = ("account", "partition", "qos", "defaultqos", *_LIMITS)


@dataclass(frozen=True)
class Association:
    account: str
    partition: str | None = None  # None: every partition
    qos: tuple[str, ...] = ()
    default_qos: str | None = None
    limits: Limits = field(default_factory=dict)
    parents: tuple[str, ...] = ()


def user_name() -> str:
    with ignoring(KeyError):  # a container may have no passwd entry for the user
        return pwd.getpwuid(os.getuid()).pw_name
    return os.environ.get("USER", str(os.getuid()))


def query_accounts(commands: Commands) -> list[str]:
    text = sacctmgr_show(commands, ["associations", f"user={user_name()}"], ["account"])
    return sorted({line.strip() for line in text.splitlines()} - {""})


def query_associations(commands: Commands, cluster: str, *, lineage: bool) -> list[Association]:
    """Read the user's associations. `lineage` adds parent accounts, which old Slurm lacks."""
    selection = ["associations", f"user={user_name()}", f"cluster={cluster}"]
    return parse_associations(sacctmgr_show(commands, selection, _fields(lineage)), lineage=lineage)


def parse_associations(text: str, *, lineage: bool = False) -> list[Association]:
    return [
        Association(
            account=row["account"],
            partition=row["partition"] or None,
            qos=names_in(row["qos"]),
            default_qos=row["defaultqos"] or None,
            limits=limits_in(row, _LIMITS),
            parents=names_in(row.get("lineage", "").partition("/0-")[0].replace("/", ",")),
        )
        for row in rows_in(text, _fields(lineage))
    ]


def query_default_account(commands: Commands, cluster: str) -> str | None:
    selection = ["user", f"name={user_name()}", f"cluster={cluster}"]
    return next(iter(sacctmgr_show(commands, selection, ["defaultaccount"]).split()), None)


def _fields(lineage: bool) -> tuple[str, ...]:
    return (*_FIELDS, "lineage") if lineage else _FIELDS
