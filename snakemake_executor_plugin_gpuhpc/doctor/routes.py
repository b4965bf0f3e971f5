"""Compare a site file's routes with the cluster's partitions, QoS, limits and preemption."""

import platform
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..discovery.access import SIZE_LIMITS, SubmitTarget, listed, why_unusable
from ..discovery.cluster import Cluster
from ..site.architecture import USUAL, instruction_set_of
from ..site.model import BaseRoute, PartitionRoute, Site
from ..slurm.scontrol import Partition
from .findings import Finding, Level, difference


def check_site(site: Site, cluster: Cluster, parts: Sequence[PartitionRoute]) -> Iterator[Finding]:
    """Check what belongs to no single route."""
    if cluster.sacctmgr_error:
        message = f"accounts, QoS and their limits were not checked: {cluster.sacctmgr_error}"
        yield Finding("warning", "qos", message)
    if (here := instruction_set_of(platform.machine())) != (site.login_arch or USUAL):
        message = f"this host is {here}, but the profile's login_arch is {site.login_arch or USUAL}"
        yield Finding("warning", "types", message)
    if site.arrays and site.max_array_size > cluster.max_array_size:
        message = difference("max_array_size", cluster.max_array_size, site.max_array_size)
        yield Finding("warning", "limits", message)
    if any(part.classes and not part.partition for part in parts):
        return  # the cluster may send such a route's jobs to any partition
    for name, partition in cluster.partitions.items():
        if (
            all(part.partition != name for part in parts)
            and any(node.gpus for node in cluster.members[name])
            and not why_unusable(cluster, partition)
            and (not cluster.accounts or any(map(partition.accounts.admits, cluster.accounts)))
        ):
            yield Finding("note", "partitions", f"{name} has GPUs but is not in the profile")


def check_route(
    site: Site, cluster: Cluster, part: PartitionRoute, account: str | None
) -> Iterator[Finding]:
    partition = live_partition(cluster, part)
    if partition is None:
        if part.partition or not cluster.submit_plugins:
            missing = f"partition {part.partition}" if part.partition else "default partition"
            visible = listed(p.name for p in cluster.partitions.values() if not p.is_hidden)
            message = f"{part.title}: there is no {missing}; the cluster has {visible}"
            yield Finding("fault", "partitions", message)
        return
    if partition.state != "UP":
        level: Level = "fault" if partition.state == "INACTIVE" else "warning"
        yield Finding(level, "partitions", f"{part.title}: the partition is {partition.state}")
    for qos in part.spec.qos_names or (None,):
        target = SubmitTarget(cluster, partition, account, qos)
        title = f"{part.title}, QoS {qos}" if part.spec.qos_by_time else part.title
        if denial := target.denial():
            # A submit plugin may give the job a QoS that is allowed. The sbatch check will tell.
            may_get_qos = denial.topic == "qos" and not qos and cluster.submit_plugins
            level = "warning" if may_get_qos else "fault"
            yield Finding(level, denial.topic, f"{title}: {denial.reason}")
        else:
            yield from _check_limits(site, part, target, title)
            yield from _check_preemption(part.spec, target, title)


def live_partition(cluster: Cluster, part: PartitionRoute) -> Partition | None:
    if part.partition:
        return cluster.partitions.get(part.partition)
    default = next((p for p in cluster.partitions.values() if p.is_default), None)
    if default and cluster.submit_plugins:
        # The plugin may move the job to another partition, so these limits may not apply.
        return replace(default, max_minutes=None, max_nodes=None)
    return default


def _check_limits(
    site: Site, part: PartitionRoute, target: SubmitTarget, title: str
) -> Iterator[Finding]:
    route = part.spec
    gres_types = [site.nodes[name].gres_type for name in part.classes] or [None]
    by_type = [target.limits(gres_type) for gres_type in gres_types]
    upper = {key: getattr(route, key) for key in SIZE_LIMITS if hasattr(route, key)}
    times = (route.max_time, route.qos_by_time.get(target.qos or ""))
    upper["max_time"] = min(filter(None, times), default=None)
    upper["max_submit"] = route.max_submit or site.max_submit
    for key, written in upper.items():
        live = min((limits[key] for limits in by_type if key in limits), default=None)
        if key == "max_submit":
            live = live or target.account_submit_limit
        if live is not None and live != written:
            level: Level = "warning" if written is None else "fault" if written > live else "note"
            yield Finding(level, "limits", f"{title}: {difference(key, live, written)}")
    for name, most in target.total_times.items():
        if most < route.max_total_time.get(name, most + 1):
            message = difference("max_total_time", most, route.max_total_time.get(name))
            yield Finding("warning", "limits", f"{title}: for each {name}, {message}")
    if (per_core := by_type[0].get("ram_per_core")) and per_core != route.ram_per_core:
        message = difference("ram_per_core", per_core, route.ram_per_core)
        yield Finding("note", "limits", f"{title}: {message}")
    if target.partition.gives_whole_nodes and not site.gives_whole_nodes(route):
        yield Finding("note", "limits", f"{title} gives whole nodes; set whole_nodes: true")
    for key in ("min_nodes", "min_ram", *(["min_gpus"] if part.classes else [])):
        live, written = by_type[0].get(key, 1), getattr(route, key)
        if live > (written or 1):
            yield Finding("fault", "limits", f"{title}: {difference(key, live, written)}")


def _check_preemption(route: BaseRoute, target: SubmitTarget, title: str) -> Iterator[Finding]:
    preemption = target.preemption()
    if preemption and not route.preemptible:
        message = f"{title}: jobs in {preemption.by} may {preemption.mode} your jobs"
        yield Finding("fault", "preemption", f"{message}; set preemptible: true")
    elif route.preemptible and not preemption and not target.cluster.sacctmgr_error:
        message = f"{title} is marked preemptible, but nothing on the cluster can preempt its jobs"
        yield Finding("note", "preemption", message)
