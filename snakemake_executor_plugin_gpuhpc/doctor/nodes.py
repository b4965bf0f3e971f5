"""Compare a site file's node classes with the nodes that they select on the cluster."""

from collections.abc import Iterator, Sequence

from ..discovery.access import listed
from ..discovery.cluster import Cluster
from ..discovery.gpu_names import detect_gpu, model_in_name
from ..discovery.node_classes import instruction_set
from ..site.architecture import USUAL
from ..site.catalogue import identify
from ..site.model import NodeClass, PartitionRoute, Site
from ..slurm.hostlist import expand_names, host_ranges
from ..slurm.scontrol import Node
from .findings import Finding, Level, difference

_RAM_TOLERANCE = 1.1  # user guides give a node's nominal memory, and Slurm offers a little less


def selected_nodes(site: Site, cluster: Cluster, part: PartitionRoute, name: str) -> list[Node]:
    """Return the nodes that Slurm can give to a job for this class."""
    wanted = site.nodes[name]
    others = [site.nodes[other] for other in part.classes if other != name]
    excluded = _hosts(*(other for other in others if wanted.gres_type in (None, other.gres_type)))
    own = _hosts(wanted)
    return [
        node
        for node in _gpu_nodes(site, cluster, part)
        if (node.name in own if own else node.name not in excluded)
        and (not wanted.gres_type or wanted.gres_type in node.gpus)
        and set(wanted.features) <= set(node.features)
    ]


def check_nodes(site: Site, cluster: Cluster, parts: Sequence[PartitionRoute]) -> Iterator[Finding]:
    by_class: dict[str, dict[str, Node]] = {}
    for part in parts:
        if not part.classes or (part.partition and part.partition not in cluster.partitions):
            continue
        for name in part.classes:
            nodes = selected_nodes(site, cluster, part, name)
            if nodes:
                by_class.setdefault(name, {}).update({node.name: node for node in nodes})
            yield from _check_selectors(site, cluster, part, name, selects_any=bool(nodes))
        yield from _check_unlisted_nodes(site, cluster, part)
    for name, by_host in by_class.items():
        yield from _check_model(name, site.nodes[name], list(by_host.values()))
        yield from _check_instruction_set(site, name, list(by_host.values()))
        yield from _check_counts(name, site.nodes[name], list(by_host.values()))


def _hosts(*classes: NodeClass) -> set[str]:
    return {host for each in classes for host in expand_names(",".join(each.hosts))}


def _gpu_nodes(site: Site, cluster: Cluster, part: PartitionRoute) -> list[Node]:
    nodes = cluster.members.get(part.partition, ()) if part.partition else cluster.nodes
    has_gres = site.dialect_of(part.spec).gpu_flag != "none"
    return [node for node in nodes if node.gpus or not has_gres]


def _check_selectors(
    site: Site, cluster: Cluster, part: PartitionRoute, name: str, *, selects_any: bool
) -> list[Finding]:
    """Check that the class's GRES type, features and host names exist."""
    wanted, nodes = site.nodes[name], _gpu_nodes(site, cluster, part)
    no_node = f"class {name}: no GPU node in {part.partition or 'the cluster'}"
    findings = []
    for topic, what, written, live in (
        ("types", "GRES type", [wanted.gres_type], {each for n in nodes for each in n.gpus}),
        ("features", "feature", wanted.features, {each for n in nodes for each in n.features}),
        ("hosts", "name", _hosts(wanted), {node.name for node in nodes}),
    ):
        if missing := [each for each in written if each and each not in live]:
            message = f"{no_node} has the {what} {listed(missing)}"
            instead = "" if topic == "hosts" else f"; they have {listed(live)}"
            findings.append(Finding("fault", topic, message + instead))
    if findings or selects_any:
        return findings
    return [Finding("fault", "counts", f"{no_node} matches the class")]


def _check_unlisted_nodes(site: Site, cluster: Cluster, part: PartitionRoute) -> Iterator[Finding]:
    selectable = [n for n, c in site.nodes.items() if c.gres_type or c.features or c.hosts]
    unlisted = {node.name for node in _gpu_nodes(site, cluster, part)}
    for name in {*part.classes, *selectable}:
        unlisted -= {node.name for node in selected_nodes(site, cluster, part, name)}
    if not unlisted:
        return
    message = f"{part.title}: no node class includes {','.join(host_ranges(unlisted))}"
    if all(site.nodes[name].gres_type or site.nodes[name].features for name in part.classes):
        yield Finding("warning", "hosts", f"{message}, so no rule can ask for those GPUs")
    else:
        yield Finding("fault", "hosts", f"{message}, so jobs for any model may run there")


def _check_model(name: str, wanted: NodeClass, nodes: Sequence[Node]) -> Iterator[Finding]:
    """Check the GPU model and its memory against what Slurm's names for these nodes say."""
    other_models, sizes = {}, []
    for node in nodes:
        gres_types = [wanted.gres_type] if wanted.gres_type else list(node.gpus)
        for gres_type in gres_types:
            model = detect_gpu(node, gres_type, ()).model
            if model and identify(model).family != wanted.identity.family:
                other_models[node.name] = identify(model).family
        gpu = detect_gpu(node, next(iter(gres_types), None), ())
        sizes.append(gpu.gpu_mem_mib or identify(gpu.model or "").stated_memory_mib)
    if other_models and wanted.identity.known_gpu:
        hosts, models = ",".join(host_ranges(other_models)), listed(other_models.values())
        message = f"Slurm says that the GPUs in {hosts} are {models}, not {wanted.model}"
        # Whoever wrote the class saw its GRES type, so that name alone proves no mistake.
        by_type = identify(model_in_name(wanted.gres_type or "") or "").family
        level: Level = "warning" if set(other_models.values()) == {by_type} else "fault"
        yield Finding(level, "types", f"class {name}: {message}")
    if (size := min(filter(None, sizes), default=0)) and size < (wanted.memory_mib or 0):
        message = difference("gpu_mem", size, wanted.memory_mib)
        yield Finding("fault", "types", f"class {name}: {message}")


def _check_instruction_set(site: Site, name: str, nodes: Sequence[Node]) -> Iterator[Finding]:
    written = site.nodes[name].instruction_set or site.login_arch or USUAL
    for live in set(map(instruction_set, nodes)) - {None, USUAL, written}:
        yield Finding("fault", "types", f"class {name}: its nodes are {live}; set cpu_arch: {live}")


def _check_counts(name: str, wanted: NodeClass, nodes: Sequence[Node]) -> Iterator[Finding]:
    def gpus(node: Node) -> int:
        return node.gpus[wanted.gres_type] if wanted.gres_type else sum(node.gpus.values())

    # The selectors may also match a similar class. If some nodes match exactly, use only those.
    nodes = [n for n in nodes if (gpus(n), n.cores) == (wanted.gpus, wanted.cores)] or nodes
    for key, written, live, tolerance in (
        ("gpus", wanted.gpus, max(map(gpus, nodes)), 1),
        ("cores", wanted.cores, max(node.cores or 0 for node in nodes), 1),
        ("ram", wanted.ram, max(node.ram_mib or 0 for node in nodes), _RAM_TOLERANCE),
    ):
        if written and live and not written <= live <= written * tolerance:
            harmless: Level = "warning" if key == "gpus" else "note"
            level = "fault" if written > live * tolerance else harmless
            yield Finding(level, "counts", f"class {name}: {difference(key, live, written)}")
    if wanted.count and wanted.count != len(nodes):
        message = difference("the number of nodes", len(nodes), wanted.count)
        yield Finding("note", "counts", f"class {name}: {message}")
