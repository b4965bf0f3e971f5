"""Build a site from a cluster's node classes and routes, with comments on what is uncertain."""

import math
import platform
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..errors import GpuhpcError
from ..resources.values import GPU_MEMORY_NAME
from ..site.architecture import USUAL, instruction_set_of
from ..site.catalogue import MADE_IN_SEVERAL_SIZES
from ..site.model import AccountRule, BaseRoute, Dialect, NodeClass, Scratch, Site
from ..slurm.scontrol import Partition
from ..units import format_mib
from .access import SubmitTarget, why_unusable
from .charges import site_charges
from .cluster import Cluster
from .dry_run import SbatchDryRun
from .node_classes import NodeGroup, group_gpu_nodes, node_classes
from .routes import FoundRoute, RouteFinder, classes_of, is_special_purpose
from .site_file import Comment, DiscoveredSite
from .submit_rules import accepts_without_gres_type, limits_per_gpu

_MAX_DRY_RUNS = 400  # after this many, the search for limits per GPU is skipped
_SCRATCH_GRES = re.compile(r"l?scratch|local.*|nvme|ssd|tmp.*|lsr?c.*", re.IGNORECASE)


def discover(
    cluster: Cluster, sbatch: SbatchDryRun, account: str | None, gpu_account: str | None
) -> DiscoveredSite:
    """Discover the site. If no account is given, any of the user's accounts may be chosen."""
    unusable = {name: why_unusable(cluster, p) for name, p in cluster.partitions.items()}
    usable = [p for name, p in cluster.partitions.items() if not unusable[name]]
    groups = group_gpu_nodes(cluster, [partition.name for partition in usable])
    site = Site(format=1, name=cluster.name, nodes=node_classes(cluster, groups))
    left_out = [f"partition {name}: {reason}" for name, reason in unusable.items() if reason]
    finder = RouteFinder(cluster, site, groups, sbatch, left_out)

    def find(partitions: list[Partition], first: str | None, *, gpu: bool) -> list[FoundRoute]:
        is_given = account or (gpu and gpu_account)
        accounts = list(dict.fromkeys([first, *([] if is_given else cluster.accounts)]))
        return [route for p in partitions for route in finder.find(p, accounts, gpu=gpu)]

    gpu_hosts = {node.name for group in groups.values() for node in group.nodes}
    with_gpus = [p for p in usable if any(p.name in group.partitions for group in groups.values())]
    with_cpu_nodes = [p for p in usable if {n.name for n in cluster.members[p.name]} - gpu_hosts]
    cpu = find(with_cpu_nodes, account, gpu=False)
    cpu = cpu or find([p for p in usable if p not in with_cpu_nodes], account, gpu=False)
    main = _main_account(cpu, account)
    gpu = find(with_gpus, gpu_account or main, gpu=True)
    gpu_main = _main_account(gpu, gpu_account or main)
    if not cpu and not gpu:
        raise GpuhpcError(
            "no partition accepts your jobs, so no profile was written. If the cluster needs an "
            "account, give it with --account.\n  " + "\n  ".join(left_out)
        )

    comments = list(_site_comments(cluster, has_cpu=bool(cpu), has_gpu=bool(gpu)))
    dialect = _site_dialect(sbatch, groups, gpu, cpu)
    nodes = {}
    for name, node in site.nodes.items():
        if any(name in classes_of(each.route) for each in gpu):
            comments += _class_comments(name, node, groups[name])
            nodes[name] = _with_limits_per_gpu(name, node, sbatch, gpu, comments)
    submit_limits = [each.target.account_submit_limit for each in (*cpu, *gpu)]
    vendors = {site.vendor_of(node) for node in nodes.values()}
    separate_account = gpu_main if gpu_main != main else None
    login_arch = instruction_set_of(platform.machine())
    is_mixed = any(node.instruction_set not in (None, USUAL) for node in nodes.values())
    scratch = _scratch(cluster, comments)
    keys = {
        "login_arch": login_arch if is_mixed or login_arch != USUAL else None,
        "scratch": scratch,
        "charges": site_charges((cpu or gpu)[0].target),
        "dialect": dialect,
        "default_vendor": "amd" if vendors == {"amd"} else "nvidia",
        "account": AccountRule(required=True) if main and not account else None,
        "gpu_account": AccountRule(required=True) if separate_account and not gpu_account else None,
        "nodes": nodes,
        "routes": _ranked("routes", gpu, gpu_main, dialect, comments) or site.routes,
        "cpu_routes": _ranked("cpu_routes", cpu, main, dialect, comments) or site.cpu_routes,
        "max_submit": min(filter(None, submit_limits), default=None),
        "max_array_size": cluster.max_array_size or site.max_array_size,
        "arrays": cluster.max_array_size > 0,
    }
    left_out = list(dict.fromkeys(left_out))
    return DiscoveredSite(site.model_copy(update=keys), main, separate_account, comments, left_out)


def _scratch(cluster: Cluster, comments: list[Comment]) -> Scratch | None:
    """Find a GRES for node-local scratch that all nodes have. Slurm does not tell its path."""
    shared = set.intersection(*(set(node.other_gres) for node in cluster.nodes))
    anywhere = {name for node in cluster.nodes for name in node.other_gres}
    for name in sorted(filter(_SCRATCH_GRES.fullmatch, anywhere)):
        if name not in shared:
            comments.append(
                Comment((), f"some nodes have the GRES {name}; add it as their scratch")
            )
            continue
        comments.append(Comment((), f"scratch: the unit of {name} and its path are guesses"))
        counts_bytes = any(node.other_gres[name][-1] in "GT" for node in cluster.nodes)
        return Scratch(path="$TMPDIR", option=f"--gres={name}:{{gb}}{'G' if counts_bytes else ''}")
    return None


def _main_account(found: Sequence[FoundRoute], preferred: str | None) -> str | None:
    used = Counter(each.target.account for each in found)
    return preferred if preferred in used or not used else used.most_common(1)[0][0]


def _site_comments(cluster: Cluster, *, has_cpu: bool, has_gpu: bool) -> Iterator[Comment]:
    if cluster.sacctmgr_error:
        by_qos = cluster.config.get("PreemptType", "").endswith("qos")
        unknown = f"your accounts{', preemption' if by_qos else ''} and QoS limits"
        yield Comment((), f"{unknown} are unknown: {cluster.sacctmgr_error}")
    if cluster.submit_plugins:
        rules = f"the cluster has its own submission rules ({cluster.submit_plugins})"
        yield Comment((), f"{rules}, and test jobs may not show them all; read its user guide")
    if not has_gpu:
        yield Comment((), "gpuhpc found no GPU that you may use")
    if not has_cpu:
        yield Comment((), "no partition accepted a job without a GPU; make such rules local rules")


def _site_dialect(
    sbatch: SbatchDryRun,
    groups: Mapping[str, NodeGroup],
    gpu: Sequence[FoundRoute],
    cpu: Sequence[FoundRoute],
) -> Dialect:
    """Take the routes' most common dialect, and test the keys that apply to the whole site."""
    changes: dict[str, Any] = {"options": ()}
    jobs = [job for each in gpu for job in each.accepted]
    typed = [job for job in jobs if job.node.gres_type]
    # A GRES type is needed to avoid a class that was left out, or to pick one of a node's types.
    reached = {(name, each.route.partition) for each in gpu for name in classes_of(each.route)}
    if typed and all(
        len(group.nodes[0].gpus) <= 1 and (name, partition) in reached
        for name, group in groups.items()
        for partition in group.partitions
    ):
        changes["untyped_allowed"] = accepts_without_gres_type(sbatch, typed[0])
    names = [set(group.nodes[0].other_gres) for group in groups.values() if group.gpus]
    on_all = sorted(set.intersection(*names)) if names else []
    changes["gpu_mem_gres"] = next(
        (n for n in on_all if re.fullmatch(GPU_MEMORY_NAME, n, re.I)), None
    )
    featured = [job for job in jobs if job.node.features]
    if others := [job for job in featured if job.class_name != featured[0].class_name]:
        either = f"{featured[0].node.features[0]}|{others[0].node.features[0]}"
        changes["or_constraints"] = not sbatch.refuses(featured[0].with_request(constraint=either))
    # As the site's own flag, "none" would say that its CPU routes give whole nodes too.
    in_use = [each.route.dialect or Dialect() for each in gpu or cpu]
    dialects = Counter([each for each in in_use if each.gpu_flag != "none"] or in_use)
    most_common = dialects.most_common(1)[0][0].model_copy(update=changes)
    return Dialect(**most_common.model_dump(exclude_defaults=True))


def _with_limits_per_gpu(
    name: str,
    node: NodeClass,
    sbatch: SbatchDryRun,
    routes: Sequence[FoundRoute],
    comments: list[Comment],
) -> NodeClass:
    jobs = [job for each in routes for job in each.accepted if job.class_name == name]
    if not (jobs and node.gpus):
        return node
    job = min(jobs, key=lambda job: (is_special_purpose(job.route.partition), job.request.gpus))
    at, limits = ("nodes", name), {}
    if len(sbatch.answers) < _MAX_DRY_RUNS:
        limits = limits_per_gpu(sbatch, job)
    else:
        comments.append(Comment(at, "the limits on cores and memory per GPU were not tested"))
    if job.request.threads > 1:
        limits["min_cores_per_gpu"] = job.request.threads // job.request.gpus_per_node
    if limits:
        comments.append(Comment(at, f"found with test jobs: {', '.join(limits)}", check=False))
    if (node.default_cores_per_gpu or 0) > limits.get("max_cores_per_gpu", math.inf):
        node = node.model_copy(update={"default_cores_per_gpu": None})
    return node.model_copy(update=limits)


def _class_comments(name: str, node: NodeClass, group: NodeGroup) -> Iterator[Comment]:
    at, gpu, model = ("nodes", name), group.gpu, node.identity
    if not gpu.model:
        more = "" if node.memory_mib else ", and also gpu_mem if gpuhpc does not know that model"
        yield Comment(at, f"Slurm does not name the GPU in {group.nodes[0].name}; set model{more}")
    else:
        how = "is a guess from" if gpu.is_guess else "was read from"
        yield Comment(at, f"the model {how} {gpu.source}", check=gpu.is_guess)
    if node.memory_mib and not (node.gpu_mem or model.stated_memory_mib):
        size = format_mib(node.memory_mib)
        is_smallest = model.known_gpu and model.memory_mib == model.known_gpu.memory_mib
        if is_smallest and model.family in MADE_IN_SEVERAL_SIZES:
            yield Comment(at, f"{size} is this model's smallest size; set gpu_mem if it has more")
        else:
            yield Comment(at, f"each GPU has {size}, according to gpuhpc's catalogue", check=False)
    if node.gpus is None:
        yield Comment(at, "Slurm does not count these GPUs, so jobs take whole nodes; set gpus")
    if node.instruction_set not in (None, instruction_set_of(platform.machine())):
        yield Comment(at, f"these nodes are {node.instruction_set}; set python to one for them")
    if not group.in_service:
        yield Comment(at, "not tested: all of these nodes are out of service")


def _ranked(
    section: str,
    found: Sequence[FoundRoute],
    main_account: str | None,
    site_dialect: Dialect,
    comments: list[Comment],
) -> dict[str, BaseRoute]:
    """Name and order the routes of `routes` or `cpu_routes`. Drop what the site already says."""
    is_gpu = section == "routes"

    def drawbacks(each: FoundRoute) -> tuple[bool, ...]:
        route, account = each.route, each.target.account
        is_special = is_special_purpose(route.partition) or is_special_purpose(each.target.qos)
        return is_special, route.preemptible, account != main_account, each.target.qos is not None

    def preference(each: FoundRoute) -> tuple[object, ...]:
        ram, minutes = 0 if is_gpu else each.route.max_ram or 0, each.route.longest_minutes
        return drawbacks(each), not each.target.partition.is_default, ram, minutes or math.inf

    ordered = sorted(_merge_qos_by_time(found), key=preference)
    ranks = Counter(map(drawbacks, ordered))
    site_wide = {
        "untyped_allowed",
        "or_constraints",
        "gpu_mem_gres",
        *([] if is_gpu else ["gpu_flag"]),
    }
    routes: dict[str, BaseRoute] = {}
    for each in ordered:
        route, account = each.route, each.target.account
        name = "-".join(dict.fromkeys(filter(None, (route.partition, route.qos))))
        name += f"-{len(routes) + 1}" if name in routes else ""
        dialect = (route.dialect or Dialect()).model_dump(exclude=site_wide)
        differences = {k: v for k, v in dialect.items() if v != getattr(site_dialect, k)}
        shares_rank = is_gpu and ranks[drawbacks(each)] > 1
        changes = {
            "account": account if account != main_account else None,
            "on_request": route.on_request or account != main_account,
            "dialect": Dialect(**differences) if differences else None,
            "rank": list(ranks).index(drawbacks(each)) + 1 if shares_rank else None,
        }
        routes[name] = route.model_copy(update=changes)
        comments += _route_comments((section, name), each.target, routes[name], each.warnings)
    return routes


def _route_comments(
    at: tuple[str, str], target: SubmitTarget, route: BaseRoute, warnings: Sequence[str]
) -> Iterator[Comment]:
    yield from (Comment(at, warning) for warning in warnings)
    if target.partition.state != "UP":
        yield Comment(at, f"the partition is {target.partition.state} now")
    if route.account:
        yield Comment(at, f"it charges account {route.account}, so a rule must name its partition")
    if target.qos and not target.cluster.sacctmgr_error and not route.preemptible:
        yield Comment(at, "this QoS is not your default, and may cost more or less", check=False)
    if preemption := target.preemption():
        yield Comment(at, f"jobs in {preemption.by} may {preemption.mode} your jobs", check=False)


def _merge_qos_by_time(found: Sequence[FoundRoute]) -> list[FoundRoute]:
    """Merge routes whose QoS differ only in their time limits into one with `qos_by_time`."""
    merged: list[FoundRoute] = []
    for each in found:
        qos, minutes = each.target.effective_qos, each.route.max_time
        index = next((i for i, one in enumerate(merged) if _differ_only_in_time(one, each)), None)
        if index is None or not (qos and minutes):
            merged.append(each)
            continue
        first = merged[index]
        own_time = {first.target.effective_qos or "": first.route.max_time or 0}
        times = first.route.qos_by_time or own_time
        changes = {"qos": None, "max_time": None, "qos_by_time": {**times, qos: minutes}}
        merged[index] = replace(first, route=first.route.model_copy(update=changes))
    return merged


def _differ_only_in_time(one: FoundRoute, other: FoundRoute) -> bool:
    times = {"qos", "max_time", "qos_by_time"}
    return (
        bool(one.target.effective_qos and one.route.longest_minutes)
        and not (is_special_purpose(one.target.qos) or is_special_purpose(other.target.qos))
        and one.target.account == other.target.account
        and one.route.model_dump(exclude=times) == other.route.model_dump(exclude=times)
    )
