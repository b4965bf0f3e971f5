"""Read the controller's accounting limits, and how much of each is used, from scontrol."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from .commands import Commands, cluster_option

_RECORD = re.compile(r"^(?=ClusterName=|QOS=)", re.MULTILINE)
_FIELD = re.compile(r"(?<![\w/:,=])([A-Z]\w*)=([^\s{}]*)")
_SHARE = re.compile(r"([^\s=(){}]+)\)?=\{([^}]*)\}")  # of one account or user in a QoS
_LIMIT = re.compile(r"(?:^|,)(?:([^=,]+)=)?(\d+)(?:\(([\d.]+)\))?(?=,|$)")
Fields = dict[str, str]


class Limit(NamedTuple):
    tres: str  # empty for a limit on jobs or on wall time
    amount: int
    used: float


@dataclass(frozen=True)
class QosUsage:
    fields: Fields
    accounts: dict[str, Fields]
    users: dict[str, Fields]  # by uid


def query_association_usage(commands: Commands, cluster: str | None, account: str) -> list[Fields]:
    """Return the account's own association, and those of its users. PrivateData may hide some."""
    return parse_association_usage(_show(commands, cluster, f"accounts={account}", "flags=assoc"))


def query_qos_usage(commands: Commands, cluster: str | None, qos: str) -> list[QosUsage]:
    return parse_qos_usage(_show(commands, cluster, f"qos={qos}", "flags=qos"))


def _show(commands: Commands, cluster: str | None, *selection: str) -> str:
    argv = ["scontrol", *cluster_option(cluster), "-o", "show", "assoc_mgr", *selection]
    return commands.output(argv)


def parse_association_usage(text: str) -> list[Fields]:
    return [_fields(record) for record in _RECORD.split(text)[1:]]


def parse_qos_usage(text: str) -> list[QosUsage]:
    return [
        QosUsage(_fields(own), _shares(accounts), _shares(users))
        for own, _, rest in (each.partition("Account Limits") for each in _RECORD.split(text)[1:])
        for accounts, _, users in [rest.partition("User Limits")]
    ]


def limits_in(value: str) -> list[Limit]:
    """Read `4(1)` or `cpu=N(3),gres/gpu=4(1)`. N stands for no limit."""
    return [Limit(tres, int(n), float(used or 0)) for tres, n, used in _LIMIT.findall(value)]


def name_in(value: str) -> str:
    """Drop the id from a name such as `physics(12)`."""
    return value.partition("(")[0]


def _fields(text: str) -> Fields:
    return dict(reversed(_FIELD.findall(text)))


def _shares(text: str) -> dict[str, Fields]:
    return {name: _fields(body) for name, body in _SHARE.findall(text)}
