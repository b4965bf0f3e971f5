"""Shape a cluster like a site: its nodes, partitions and preemption."""

import re
from collections.abc import Iterator, Sequence

from ..site.model import NodeClass, Site
from .accounting import accounting_commands, partition_qos
from .job_submit import job_submit_script
from .layout import Layout
from .topology import CPU_NODES, PREEMPTOR, Topology, Way, loosest

_UNKNOWN_GPUS = 8
_UNKNOWN_CORES = 128
_UNKNOWN_RAM_MIB = 1024 * 1024
_CPU_NODE_CORES = 256
_CPU_NODE_RAM_MIB = 2048 * 1024
_TIER_PREEMPTIBLE, _TIER_ORDINARY, _TIER_PREEMPTOR = 1, 10, 100


def layout_of(
    site: Site, *, grace_seconds: int | None = None, accounts: Sequence[str] = ()
) -> Layout:
    """`grace_seconds` replaces the routes' grace time; `accounts` are added to the site's own."""
    topology = Topology(site, grace_seconds)
    settings = {"MaxArraySize": str(site.max_array_size)}
    preemptor: tuple[str, ...] = ()
    if topology.preemptible:
        plugin = "qos" if topology.preempts_by_qos else "partition_prio"
        settings |= {"PreemptType": f"preempt/{plugin}", "PreemptMode": "REQUEUE"}
        preemptor = (f"--partition={PREEMPTOR}", f"--qos={PREEMPTOR}")
    clusters = (way.route.cluster for way in topology.ways if way.route.cluster)
    return Layout(
        nodes=tuple(_node_lines(topology)),
        partitions=tuple(_partition_lines(topology)),
        accounting=tuple(accounting_commands(topology, accounts)),
        job_submit=job_submit_script(topology),
        settings=settings,
        cluster=next(clusters, re.sub(r"[^a-z0-9]", "_", site.name.lower())[:40]),
        preemptor=preemptor,
    )


def _node_lines(topology: Topology) -> Iterator[str]:
    site = topology.site
    arch_features = [
        f for route in site.cpu_routes.values() for f in route.cpu_arch_features.values()
    ]
    for name in CPU_NODES:
        yield _node_line(name, _CPU_NODE_CORES, _CPU_NODE_RAM_MIB, 1, arch_features)
    for name, node in site.nodes.items():
        # Slurm fills light nodes first: CPU nodes, then the smallest cards.
        weight = 100 + (node.memory_mib or 0) // 1024
        cores, ram = node.cores or _cores_for(node), node.ram or _UNKNOWN_RAM_MIB
        gres = ":".join(filter(None, ("gpu", node.gres_type, str(node.gpus or _UNKNOWN_GPUS))))
        for host in topology.hosts[name]:
            yield f"{_node_line(host, cores, ram, weight, node.features)} Gres={gres}"


def _cores_for(node: NodeClass) -> int:
    per_gpu = (node.max_cores_per_gpu, node.min_cores_per_gpu, node.default_cores_per_gpu)
    return max(_UNKNOWN_CORES, *((cores or 0) * (node.gpus or _UNKNOWN_GPUS) for cores in per_gpu))


def _node_line(name: str, cores: int, ram_mib: int, weight: int, features: Sequence[str]) -> str:
    return _line(
        NodeName=name,
        CPUs=cores,
        Sockets=1,
        CoresPerSocket=cores,
        ThreadsPerCore=1,
        RealMemory=ram_mib,
        Weight=weight,
        Features=",".join(dict.fromkeys(features)),
    )


def _partition_lines(topology: Topology) -> Iterator[str]:
    for name, ways in topology.partitions.items():
        is_default = name == topology.default_partition
        hosts = [*(CPU_NODES if is_default else ()), *(h for way in ways for h in way.hosts)]
        classes = [topology.site.nodes[node] for way in ways for node in way.classes]
        longest = loosest(way.route.longest_minutes for way in ways)
        default_times = filter(None, (way.route.default_time for way in ways))
        line = _line(
            PartitionName=name,
            Nodes=",".join(dict.fromkeys(hosts)),
            Default="YES" if is_default else None,
            MaxTime=longest or "INFINITE",
            DefaultTime=min(default_times, default=None),
            MinNodes=min((way.route.min_nodes or 0 for way in ways), default=None),
            MaxNodes=loosest(way.route.max_nodes for way in ways),
            DefCpuPerGPU=min((node.default_cores_per_gpu or 0 for node in classes), default=None),
            OverSubscribe="EXCLUSIVE" if any(way.whole_nodes for way in ways) else None,
            AllowQos=",".join(topology.qos_allowed_in(name)),
            QOS=partition_qos(topology, name),
        )
        yield f"{line} {_preemption_of(topology, ways)}".strip()
    if topology.preemptible:
        hosts = [host for way in topology.preemptible for host in way.hosts]
        yield _line(
            PartitionName=PREEMPTOR,
            Nodes=",".join(dict.fromkeys(hosts)),
            Hidden="YES",
            AllowQos=PREEMPTOR,
            PriorityTier=_TIER_PREEMPTOR,
            PreemptMode="OFF",
        )


def _preemption_of(topology: Topology, ways: Sequence[Way]) -> str:
    if not topology.preemptible or topology.preempts_by_qos:
        return ""
    if not (ways and ways[0].route.preemptible):
        return _line(PriorityTier=_TIER_ORDINARY, PreemptMode="OFF")
    return _line(
        PriorityTier=_TIER_PREEMPTIBLE,
        PreemptMode=ways[0].route.on_preemption.upper(),
        GraceTime=topology.grace_of(ways[0]),
    )


def _line(**fields: str | int | None) -> str:
    return " ".join(f"{key}={value}" for key, value in fields.items() if value)
