"""A site's QoS, limits and accounts, as sacctmgr commands."""

import re
from collections.abc import Iterator, Sequence

from ..site.model import AccountRule, Route
from .layout import DEFAULT_ACCOUNT
from .programs import SandboxError
from .topology import PLAIN_QOS, PREEMPTOR, Topology, Way, loosest

# A QoS's submit limit overrides the user's, so a full queue cannot keep the preemptor out.
_PREEMPTOR_SUBMIT_LIMIT = 1_000_000


def accounting_commands(topology: Topology, extra_accounts: Sequence[str]) -> Iterator[str]:
    users_of: dict[str, list[Way]] = {}
    for way in topology.ways:
        for qos in topology.qos_of(way):
            users_of.setdefault(qos, []).append(way)
    victims = [
        qos
        for qos, ways in users_of.items()
        if topology.preempts_by_qos and any(way.route.preemptible for way in ways)
    ]
    preempts = [f"Preempt={','.join(victims)}"] if victims else []
    for qos in sorted(users_of, key=lambda qos: qos not in victims):
        ways = users_of[qos]
        wall = _max_wall(topology, qos, ways)
        words = [*([f"MaxWall={wall}"] if wall else []), *_limits(ways)]
        if qos in victims:
            way = next(way for way in ways if way.route.preemptible)
            words += [
                f"PreemptMode={way.route.on_preemption}",
                f"GraceTime={topology.grace_of(way)}",
            ]
        else:
            words += preempts
        yield _qos_command(qos, words)
    shared = {partition_qos(topology, name): ways for name, ways in topology.partitions.items()}
    yield from (_qos_command(qos, _limits(ways)) for qos, ways in shared.items() if qos)
    if topology.preemptible:
        yield _qos_command(
            PREEMPTOR, [f"MaxSubmitJobsPerUser={_PREEMPTOR_SUBMIT_LIMIT}", *preempts]
        )
    yield from _user_commands(topology, list(users_of), extra_accounts)


def _max_wall(topology: Topology, qos: str, ways: Sequence[Way]) -> int | None:
    wall = loosest(way.route.qos_by_time.get(qos, way.route.max_time) for way in ways)
    # A job with no time limit gets its QoS's, and a partition that allows less then refuses it.
    for way in ways:
        longest = loosest(each.route.longest_minutes for each in topology.partitions[way.partition])
        if wall and longest and wall > longest:
            return None
    return wall


def partition_qos(topology: Topology, partition: str) -> str | None:
    """Holds limits that a partition cannot, where the jobs' own QoS does not hold them already."""
    ways = topology.partitions[partition]
    # It would override the jobs' QoS, so it is no use beside a route that has its own.
    if any(way.route.qos for way in ways) or not _limits(ways):
        return None
    kinds = dict.fromkeys(way.name if way.is_gpu else f"cpu-{way.name}" for way in ways)
    return f"{'-'.join(kinds)}-limits".lower()


def _qos_command(name: str, words: Sequence[str]) -> str:
    verb = f"modify qos {name} set" if name == PLAIN_QOS else f"add qos {name}"
    return " ".join((verb, "Flags=DenyOnLimit", *words))


def _limits(ways: Sequence[Way]) -> list[str]:
    routes = [way.route for way in ways]
    gpu_routes = [route for route in routes if isinstance(route, Route)]
    fewest_gpus = min((r.min_gpus or 0 if isinstance(r, Route) else 0 for r in routes), default=0)
    per_job = {
        "gres/gpu": loosest(route.max_gpus for route in gpu_routes),
        "node": loosest(route.max_nodes for route in routes),
    }
    per_node = {
        "cpu": loosest(route.max_cores for route in routes),
        "mem": loosest(route.max_ram for route in routes),
    }
    limits = {
        "MaxTRESPerJob": _tres(per_job),
        "MaxTRESPerNode": None if any(way.whole_nodes for way in ways) else _tres(per_node),
        "MinTRESPerJob": _tres({"gres/gpu": fewest_gpus}),
        "MaxSubmitJobsPerUser": loosest(route.max_submit for route in routes),
    }
    return [f"{key}={value}" for key, value in limits.items() if value]


def _tres(amounts: dict[str, int | None]) -> str:
    return ",".join(f"{name}={amount}" for name, amount in amounts.items() if amount)


def _user_commands(topology: Topology, qos: list[str], extra: Sequence[str]) -> Iterator[str]:
    site = topology.site
    own = [
        _example(site.account) if site.account else DEFAULT_ACCOUNT,
        *([_example(site.gpu_account)] if site.gpu_account else []),
        *(way.route.account for way in topology.ways if way.route.account),
    ]
    accounts = list(dict.fromkeys(name.lower() for name in (*own, *extra)))
    for name in accounts:
        if not re.fullmatch(r"\w[\w.@+-]*", name) or name == "root":
            raise SandboxError(f"{name!r} cannot be an account: use a name such as my_group.")
    allowed = topology.qos_allowed_in(topology.default_partition)
    default_qos = PLAIN_QOS if PLAIN_QOS in allowed or not allowed else allowed[0]
    usable = dict.fromkeys((PLAIN_QOS, *qos, *([PREEMPTOR] if topology.preemptible else [])))
    yield f"add account {','.join(accounts)}"
    yield (
        f"add user {{user}} Account={','.join(accounts)} DefaultAccount={accounts[0]} "
        f"QOS={','.join(usable)} DefaultQOS={default_qos}"
        + (f" MaxSubmitJobs={site.max_submit}" if site.max_submit else "")
    )


def _example(rule: AccountRule) -> str:
    if rule.example:
        return rule.example
    one_of_each_set = re.sub(r"\[(!?)(.)[^\]]*\]", lambda m: "_" if m[1] else m[2], rule.pattern)
    return one_of_each_set.replace("*", DEFAULT_ACCOUNT).replace("?", "x")
