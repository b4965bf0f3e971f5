"""Suggest changes to a request that does not fit. Each one is tried before it is suggested."""

from collections.abc import Iterator
from dataclasses import replace

from ..resources.request import Request
from ..resources.values import GPU_SHARE_NAMES
from ..site.model import Site
from ..units import format_mib, format_minutes
from .candidates import all_candidates
from .constraints import Offer, fitting_offers

_MOST_NODES_TO_SUGGEST = 64

# A label, if the suggestion has its own, and the advice.
Suggestions = Iterator[tuple[str | None, str]]


def suggest_changes(request: Request, site: Site) -> list[str]:
    """Return a line for each change that would fit, or else say what the site offers."""
    suggesters = (_other_gpus, _on_request, _other_counts) if request.gpus else ()
    lines: list[str] = []
    for suggest in (*suggesters, _routes_on_request, _shorter_runtime, _fewer_demands):
        for label, advice in suggest(request, site):
            label = label or ("Or" if lines else "Try")
            lines.append(f"{label + ':':<13} {advice}")
    if not lines and (offered := fitting_offers(Request(gpus=1), site)):
        return [f"It offers {_list_models(offered)}", f"Its limits: gpuhpc sites {site.name}"]
    return lines


def _other_gpus(request: Request, site: Site) -> Suggestions:
    label = "On one node" if request.nodes == 1 else "Other GPUs"
    any_model = replace(request, models=())
    if fitting := fitting_offers(any_model, site):
        yield label, f"gpu_model={_list_models(fitting)}"
    elif fitting := fitting_offers(replace(any_model, gpu_mem_mib=None), site):
        yield "Smaller GPUs", f"gpu_model={_list_models(fitting)}, with a lower gpu_mem"
    else:
        for vendor in ("nvidia", "amd"):
            if fitting := fitting_offers(replace(any_model, vendor=vendor), site):
                yield label, f'gpu_manufacturer="{vendor}": {_list_models(fitting)}'


def _other_counts(request: Request, site: Site) -> Suggestions:
    """Suggest the same GPUs on another number of nodes, or else the nearest numbers of GPUs."""

    def advice(changed: Request, one_change: str) -> str:
        if not request.fixes_layout:
            return one_change
        totals = f"gpu={changed.gpus}, nodes={changed.nodes}, tasks={changed.tasks}"
        return f"{totals} in place of its own counts"

    for nodes in range(1, min(request.gpus, _MOST_NODES_TO_SUGGEST) + 1):
        # A rule that does not count its tasks gets one for each node.
        counts_tasks = request.fixes_layout or request.tasks > request.nodes
        tasks = max(request.tasks, nodes) if counts_tasks else nodes
        spread = replace(request, nodes=nodes, tasks=tasks)
        if request.gpus % nodes == 0 and fitting_offers(spread, site):
            text = advice(spread, f"{'add' if request.nodes == 1 else 'use'} nodes={nodes}")
            if nodes > 1:
                yield "Across nodes", f"{text}, if the program can use several"
            else:
                yield None, text
            return
    most = max((node.gpus or 0 for node in site.nodes.values()), default=0)
    now = request.gpus_per_node
    for counts in (range(min(now - 1, most), 0, -1), range(now + 1, most + 1)):  # fewer, then more
        resized = (replace(request, gpus=per_node * request.nodes) for per_node in counts)
        if nearest := next((each for each in resized if fitting_offers(each, site)), None):
            yield None, advice(nearest, f"gpu={nearest.gpus}")


def _on_request(request: Request, site: Site) -> Suggestions:
    for name, node in site.nodes.items() if not request.models else ():
        is_slice = request.partition and node.identity.mig_slice
        is_withheld = is_slice or site.is_on_request(node)
        if is_withheld and fitting_offers(replace(request, models=(name,)), site):
            foreign = site.has_other_instruction_set(node)
            yield (
                "On request",
                f'gpu_model="{name}"' + (f" ({node.instruction_set})" if foreign else ""),
            )


def _routes_on_request(request: Request, site: Site) -> Suggestions:
    if request.partition or request.qos:
        return
    candidates = all_candidates(site, gpu=bool(request.gpus))
    for partition, qos in dict.fromkeys(
        (c.partition, c.route.qos) for c in candidates if c.route.on_request
    ):
        if fitting_offers(replace(request, partition=partition, qos=qos), site):
            names = {"slurm_partition": partition, "qos": qos}
            yield "On request", ", ".join(f'{key}="{name}"' for key, name in names.items() if name)


def _shorter_runtime(request: Request, site: Site) -> Suggestions:
    if request.minutes and (fitting := fitting_offers(replace(request, resumable=True), site)):
        longest = max(offer.minutes or 0 for offer in fitting)
        yield "Shorter", f"runtime={longest} ({format_minutes(longest)}) or less"
        yield "In slices", "add resumable=True, if the program continues from checkpoints"


def _fewer_demands(request: Request, site: Site) -> Suggestions:
    no_memory = replace(request, mem_mib=None, mem_per_cpu_mib=None, mem_per_gpu_mib=None)
    no_core_count = replace(request, cpus_per_task=None, cpus_per_gpu=None)
    may_be_preempted = replace(request, preemptible=None)
    whole_gpu = tuple(g for g in request.other_gres if g.split(":")[0] not in GPU_SHARE_NAMES)
    relaxed = {
        "ask for a whole GPU, with gpu=1": replace(request, other_gres=whole_gpu),
        "ask for less disk": replace(request, disk_mib=None),
        "ask for less memory": no_memory,
        "use threads, which is lowered to fit, in place of a fixed core count": no_core_count,
        "leave out cpu_arch": replace(request, cpu_arch=None),
        "leave out slurm_partition": replace(request, partition=None),
        "leave out qos": replace(request, qos=None),
        "leave out constraint": replace(request, constraint=None),
        "leave out preemptible=False, or name your group's own slurm_partition": may_be_preempted,
    }
    for advice, changed in relaxed.items():
        if changed != request and fitting_offers(changed, site):
            yield None, advice


def _list_models(offers: list[Offer]) -> str:
    """List the GPU models. Preemptible ones are listed only if there are no others."""
    models: dict[str, str] = {}
    for offer in [o for o in offers if not o.route.preemptible] or offers:
        node = offer.node
        facts = (
            node.gpus and f"{node.gpus} per node",
            node.memory_mib and format_mib(node.memory_mib),
            offer.route.preemptible and "preemptible",
        )
        details = ", ".join(str(fact) for fact in facts if fact)
        models.setdefault(node.model, f'"{node.model}"' + (f" ({details})" if details else ""))
    return " or ".join(models.values())
