"""Write a site's QoS, limits and accounts as sacctmgr commands."""

import re
from collections.abc import Iterator, Sequence

from ..site.model import TOTAL_TIME_TRES, AccountRule, PartitionRoute, Route
from .layout import DEFAULT_ACCOUNT
from .programs import SandboxError
from .route_map import DEFAULT_QOS, PREEMPTOR, RouteMap, loosest

# A QoS's submit limit overrides the user's, so a full queue cannot block the preempting job.
_PREEMPTOR_SUBMIT_LIMIT = "MaxSubmitJobsPerUser=1000000"


def accounting_commands(route_map: RouteMap, extra_accounts: Sequence[str]) -> Iterator[str]:
    routes_by_qos: dict[str, list[PartitionRoute]] = {}
    for route in route_map.routes:
        for qos in route_map.qos_of(route):
            routes_by_qos.setdefault(qos, []).append(route)
    preemptible: dict[str, PartitionRoute] = {}
    if route_map.preempts_by_qos:
        for route in route_map.preemptible:
            for qos in route_map.qos_of(route):
                preemptible.setdefault(qos, route)
    preempts = [f"Preempt={','.join(preemptible)}"] if preemptible else []
    # A preemptible QoS must exist before another QoS can name it.
    for qos in sorted(routes_by_qos, key=lambda qos: qos not in preemptible):
        routes = routes_by_qos[qos]
        fields = [*_max_wall(route_map, qos, routes), *_limits(route_map, routes)]
        if first := preemptible.get(qos):
            grace = route_map.grace_seconds(first)
            fields += [f"PreemptMode={first.spec.on_preemption}", f"GraceTime={grace}"]
        else:
            fields += preempts
        yield _qos_command(qos, fields)
    shared = {partition_qos(route_map, name): each for name, each in route_map.partitions.items()}
    yield from (_qos_command(qos, _limits(route_map, each)) for qos, each in shared.items() if qos)
    usable_qos = [DEFAULT_QOS, *routes_by_qos]
    if route_map.preemptible:
        usable_qos.append(PREEMPTOR)
        yield _qos_command(PREEMPTOR, [_PREEMPTOR_SUBMIT_LIMIT, *preempts])
    yield from _user_commands(route_map, usable_qos, extra_accounts)


def partition_qos(route_map: RouteMap, partition: str) -> str | None:
    """Name the QoS for the limits that a partition cannot hold itself, if it needs one."""
    routes = route_map.partitions[partition]
    # A partition's QoS overrides the job's, so it would undo the limits of a route's own QoS.
    if any(route.spec.qos for route in routes) or not _limits(route_map, routes):
        return None
    names = dict.fromkeys(route.name if route.classes else f"cpu-{route.name}" for route in routes)
    return f"{'-'.join(names)}-limits".lower()


def _qos_command(name: str, fields: Sequence[str]) -> str:
    verb = f"modify qos {name} set" if name == DEFAULT_QOS else f"add qos {name}"
    return " ".join((verb, "Flags=DenyOnLimit", *fields))


def _max_wall(route_map: RouteMap, qos: str, routes: Sequence[PartitionRoute]) -> list[str]:
    wall = loosest(route.spec.qos_by_time.get(qos, route.spec.max_time) for route in routes)
    # A job without a time limit gets that of its QoS. A partition that allows less would refuse it.
    partition_limits = filter(None, (route_map.time_limit(route.partition) for route in routes))
    return [f"MaxWall={wall}"] if wall and all(wall <= each for each in partition_limits) else []


def _limits(route_map: RouteMap, routes: Sequence[PartitionRoute]) -> list[str]:
    specs = [route.spec for route in routes]
    min_gpus = [spec.min_gpus or 0 if isinstance(spec, Route) else 0 for spec in specs]
    min_ram = min((spec.min_ram or 0 for spec in specs), default=0)
    total_times = {
        tres: loosest(spec.max_total_time.get(name) for spec in specs)
        for name, tres in TOTAL_TIME_TRES.items()
    }
    per_job = {
        "gres/gpu": loosest(spec.max_gpus for spec in specs if isinstance(spec, Route)),
        "node": loosest(spec.max_nodes for spec in specs),
    }
    per_node = {
        "cpu": loosest(spec.max_cores for spec in specs),
        "mem": loosest(spec.max_ram for spec in specs),
    }
    limits = {
        "MaxTRESPerJob": _tres(per_job),
        "MaxTRESPerNode": None if route_map.gives_whole_nodes(routes) else _tres(per_node),
        "MinTRESPerJob": _tres({"gres/gpu": min(min_gpus, default=0), "mem": min_ram}),
        "MaxTRESMinsPerJob": _tres(total_times),
        "MaxSubmitJobsPerUser": loosest(spec.max_submit for spec in specs),
    }
    return [f"{key}={value}" for key, value in limits.items() if value]


def _tres(amounts: dict[str, int | None]) -> str:
    return ",".join(f"{name}={amount}" for name, amount in amounts.items() if amount)


def _user_commands(route_map: RouteMap, qos: list[str], extra: Sequence[str]) -> Iterator[str]:
    site = route_map.site
    of_site = [
        example_account(site.account) if site.account else DEFAULT_ACCOUNT,
        *([example_account(site.gpu_account)] if site.gpu_account else []),
        *(route.spec.account for route in route_map.routes if route.spec.account),
        *(example_account(rule) for route in route_map.routes if (rule := route.spec.account_rule)),
    ]
    # The first account must also work where a rule only adds its suffix.
    rules = filter(None, (site.gpu_account, *(r.spec.account_rule for r in route_map.routes)))
    of_site += [name for rule in rules if rule.matches(name := rule.completed(of_site[0]))]
    accounts = list(dict.fromkeys(name.lower() for name in (*of_site, *extra)))
    for name in accounts:
        if not re.fullmatch(r"\w[\w.@+-]*", name) or name == "root":
            raise SandboxError(f"{name!r} cannot be an account: use a name such as my_group.")
    allowed = route_map.qos_allowed_in(route_map.default_partition)
    default_qos = DEFAULT_QOS if DEFAULT_QOS in allowed or not allowed else allowed[0]
    yield f"add account {','.join(accounts)}"
    yield (
        f"add user {{user}} Account={','.join(accounts)} DefaultAccount={accounts[0]} "
        f"QOS={','.join(dict.fromkeys(qos))} DefaultQOS={default_qos}"
        + (f" MaxSubmitJobs={site.max_submit}" if site.max_submit else "")
    )


def example_account(rule: AccountRule) -> str:
    """Return the rule's example, or else invent a name that matches its glob."""
    without_sets = re.sub(r"\[(!?)(.)[^\]]*\]", lambda m: "_" if m[1] else m[2], rule.pattern)
    invented = without_sets.replace("*", DEFAULT_ACCOUNT).replace("?", "x")
    return rule.completed(rule.example or invented)
