"""Build the layout that imitates a site: its nodes, partitions and preemption."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain

from ..site.model import NodeClass, PartitionRoute, Site
from ..slurm.options import parse_long_option
from .accounting import accounting_commands, partition_qos
from .job_submit import job_submit_script
from .layout import Layout
from .route_map import CPU_NODES, PREEMPTOR, RouteMap, loosest

_DEFAULT_GPUS = 8
_DEFAULT_CORES = 128
_DEFAULT_RAM_MIB = 1024 * 1024
_DEFAULT_SCRATCH_MIB = 1000 * 1024
_CPU_NODE_CORES = 256
_CPU_NODE_RAM_MIB = 2048 * 1024
_TIER_PREEMPTIBLE, _TIER_ORDINARY, _TIER_PREEMPTOR = 1, 10, 100


def layout_of(
    site: Site, *, grace_seconds: int | None = None, accounts: Sequence[str] = ()
) -> Layout:
    """Build a site's layout, optionally with another grace time and with additional accounts."""
    route_map = RouteMap(site, grace_seconds)
    settings = {"MaxArraySize": str(site.max_array_size)}
    preemptor: tuple[str, ...] = ()
    if route_map.preemptible:
        plugin = "qos" if route_map.preempts_by_qos else "partition_prio"
        settings |= {"PreemptType": f"preempt/{plugin}", "PreemptMode": "REQUEUE"}
        preemptor = (f"--partition={PREEMPTOR}", f"--qos={PREEMPTOR}")
    commands = {site.dialect_of(route.spec).submit_command for route in route_map.routes}
    clusters = (route.spec.cluster for route in route_map.routes if route.spec.cluster)
    return Layout(
        nodes=tuple(_node_lines(route_map)),
        partitions=tuple(_partition_lines(route_map)),
        accounting=tuple(accounting_commands(route_map, accounts)),
        job_submit=job_submit_script(route_map),
        settings=settings,
        cluster=next(clusters, re.sub(r"[^a-z0-9]", "_", site.name.lower())[:40]),
        preemptor=preemptor,
        submit_commands=tuple(sorted(commands - {"sbatch"})),
    )


def _node_lines(route_map: RouteMap) -> Iterator[str]:
    cpu_routes = route_map.site.cpu_routes.values()
    features = tuple(
        feature for route in cpu_routes for feature in route.cpu_arch_features.values()
    )
    cores = max([_CPU_NODE_CORES, *(route.max_cores or 0 for route in cpu_routes)])
    ram = max([_CPU_NODE_RAM_MIB, *(route.max_ram or route.min_ram or 0 for route in cpu_routes)])
    for host in CPU_NODES:
        yield _node_line(route_map, host, NodeClass(cores=cores, ram=ram, features=features), 1, [])
    for node_class, node in route_map.site.nodes.items():
        # Slurm fills the nodes of lowest weight first: CPU nodes, then the smallest GPUs.
        weight = 100 + (node.memory_mib or 0) // 1024
        gpus, ram = node.gpus or _DEFAULT_GPUS, node.ram or _DEFAULT_RAM_MIB
        per_gpu = (node.max_cores_per_gpu, node.min_cores_per_gpu, node.default_cores_per_gpu)
        cores = node.cores or max(_DEFAULT_CORES, gpus * max(filter(None, per_gpu), default=0))
        typed = f"{node.gres_type}:" if node.gres_type else ""
        gres = [f"{name}:{typed}{gpus * n}" for name, n in (("gpu", 1), *node.shares.items())]
        sized = node.model_copy(update={"cores": cores, "ram": ram})
        for host in route_map.hosts[node_class]:
            yield _node_line(route_map, host, sized, weight, gres)


def _node_line(
    route_map: RouteMap, host: str, node: NodeClass, weight: int, gpus: Sequence[str]
) -> str:
    """Write a node, with whatever the routes to it make their jobs ask for."""
    site, features, gres, disk_mib = route_map.site, list(node.features), {}, 0
    for route in (each for each in route_map.routes if host in route_map.hosts_of(each)):
        dialect = site.dialect_of(route.spec)
        features += dialect.constraint
        if dialect.gpu_mem_gres and node.memory_mib and gpus:
            gres[dialect.gpu_mem_gres] = f"no_consume:{math.ceil(node.memory_mib / 1024)}G"
        scratch = node.scratch or route.spec.scratch or site.scratch
        if scratch and scratch.option:
            size = scratch.max_size or _DEFAULT_SCRATCH_MIB
            match parse_long_option(scratch.option_for(size)):
                case ("gres", str(entry)):
                    name, _, amount = entry.partition(":")
                    gres[name] = amount or str(node.cores)
                case ("constraint", str(feature)):
                    features.append(feature)
                case _:
                    disk_mib = size
    return _line(
        NodeName=host,
        CPUs=node.cores,
        Sockets=1,
        CoresPerSocket=node.cores,
        ThreadsPerCore=1,
        RealMemory=node.ram,
        TmpDisk=disk_mib,
        Weight=weight,
        Features=",".join(dict.fromkeys(features)),
        Gres=",".join([*gpus, *(f"{name}:{amount}" for name, amount in gres.items())]),
    )


def _partition_lines(route_map: RouteMap) -> Iterator[str]:
    for name, routes in route_map.partitions.items():
        is_default = name == route_map.default_partition
        specs = [route.spec for route in routes]
        nodes = [route_map.site.nodes[node] for route in routes for node in route.classes]
        is_exclusive = specs and all(map(route_map.site.gives_whole_nodes, specs))
        yield _line(
            PartitionName=name,
            Nodes=_host_list(route_map, routes, first=CPU_NODES if is_default else ()),
            Default="YES" if is_default else None,
            MaxTime=route_map.time_limit(name) or "INFINITE",
            DefaultTime=min(filter(None, (spec.default_time for spec in specs)), default=None),
            MinNodes=min((spec.min_nodes or 0 for spec in specs), default=None),
            MaxNodes=loosest(spec.max_nodes for spec in specs),
            DefCpuPerGPU=min((node.default_cores_per_gpu or 0 for node in nodes), default=None),
            MaxMemPerCPU=loosest(spec.ram_per_core for spec in specs),
            OverSubscribe="EXCLUSIVE" if is_exclusive else None,
            AllowQos=",".join(route_map.qos_allowed_in(name)),
            QOS=partition_qos(route_map, name),
            **_preemption_fields(route_map, routes),
        )
    if route_map.preemptible:
        yield _line(
            PartitionName=PREEMPTOR,
            Nodes=_host_list(route_map, route_map.preemptible),
            Hidden="YES",
            AllowQos=PREEMPTOR,
            PriorityTier=_TIER_PREEMPTOR,
            PreemptMode="OFF",
        )


def _preemption_fields(route_map: RouteMap, routes: Sequence[PartitionRoute]) -> dict[str, object]:
    if not route_map.preemptible or route_map.preempts_by_qos:
        return {}
    if not (routes and routes[0].spec.preemptible):
        return {"PriorityTier": _TIER_ORDINARY, "PreemptMode": "OFF"}
    mode, grace = routes[0].spec.on_preemption.upper(), route_map.grace_seconds(routes[0])
    return {"PriorityTier": _TIER_PREEMPTIBLE, "PreemptMode": mode, "GraceTime": grace}


def _host_list(route_map: RouteMap, routes: list[PartitionRoute], first: Sequence[str] = ()) -> str:
    return ",".join(dict.fromkeys(chain(first, *map(route_map.hosts_of, routes))))


def _line(**fields: object) -> str:
    return " ".join(f"{key}={value}" for key, value in fields.items() if value)
