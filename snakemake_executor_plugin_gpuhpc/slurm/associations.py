"""The accounts that this user may charge."""

import os
import pwd
from dataclasses import dataclass, field

from .commands import Commands
from .qos import SHARED_LIMITS, Limits, limits_in, names_in, rows_in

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
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return os.environ.get("USER", str(os.getuid()))


def query_accounts(commands: Commands) -> list[str]:
    argv = ["sacctmgr", "-nP", "show", "associations", f"user={user_name()}", "format=account"]
    return sorted({line.strip() for line in commands.output(argv).splitlines()} - {""})


def query_associations(commands: Commands, cluster: str, *, lineage: bool) -> list[Association]:
    """`lineage` also asks for each account's parents, which older versions cannot print."""
    selection = [f"user={user_name()}", f"cluster={cluster}"]
    fields = f"format={','.join(_fields(lineage))}"
    text = commands.output(["sacctmgr", "-nP", "show", "associations", *selection, fields])
    return parse_associations(text, lineage=lineage)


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
    selection = [f"name={user_name()}", f"cluster={cluster}"]
    text = commands.output(["sacctmgr", "-nP", "show", "user", *selection, "format=defaultaccount"])
    return next(iter(text.split()), None)


def _fields(lineage: bool) -> tuple[str, ...]:
    return (*_FIELDS, "lineage") if lineage else _FIELDS
