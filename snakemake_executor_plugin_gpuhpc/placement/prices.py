"""Work out what a job is charged for each hour, from the site's `charges`."""

import math
from typing import NamedTuple

from ..resources.request import ALL_MEMORY, Request
from ..site.model import Charges, Site
from ..units import count_of, format_mib
from .candidates import Candidate
from .constraints import Offer

_NOISE = 1e-9  # of arithmetic with weights such as 1/7


class Held(NamedTuple):
    """What a job holds over all its nodes."""

    gpus: float
    cores: float
    mib: float
    nodes: int


class Price(NamedTuple):
    unit: str
    per_hour: float
    min_minutes: int = 0
    note: str = ""  # why it costs more than its GPUs do, and what would lower that

    def for_minutes(self, minutes: float) -> float:
        return self.per_hour * max(minutes, self.min_minutes) / 60

    def __str__(self) -> str:
        return f"{format_charge(self.per_hour, self.unit)} for each hour"


def format_charge(amount: float, unit: str) -> str:
    figure = f"{amount:,.0f}" if amount >= 1000 else f"{float(f'{amount:.4g}'):f}".rstrip("0")
    return f"{figure.rstrip('.')} {unit}"


def charges_of(site: Site, candidate: Candidate) -> Charges | None:
    """Merge the three levels: factors multiply, and of other keys the most specific wins."""
    levels = [each.charges for each in (site, candidate.route, candidate.node) if each.charges]
    keys = {k: v for each in levels for k, v in each.model_dump(exclude_none=True).items()}
    merged = Charges().model_copy(update=keys | {"factor": math.prod(e.factor for e in levels)})
    weights = (merged.gpu, merged.core, merged.gb, merged.node)
    is_known = merged.factor == 0 or any(weight is not None for weight in weights)
    return merged if is_known and candidate.is_listed else None


def hourly_price(charges: Charges, held: Held) -> Price:
    terms = _terms(charges, held)
    if charges.combine == "max":
        total = max(terms.values())
    elif charges.combine == "gpus-plus-max":
        total = terms.pop("gpus") + max(terms.values())
    else:
        total = sum(terms.values())
    total = min(total, (charges.max_per_node or math.inf) * held.nodes)
    if charges.rounding == "down":
        total = math.floor(total + _NOISE)
    elif charges.rounding == "up":
        total = math.ceil(total - _NOISE)
    return Price(charges.unit or "units", total * charges.factor, charges.min_time or 0)


def price_of(request: Request, site: Site, offer: Offer) -> Price | None:
    """Return the price of one offer, or None if the site file does not give it."""
    if not (charges := charges_of(site, offer)):
        return None
    price = _price(request, site, offer, charges)
    if request.qos and request.qos not in offer.route.qos_names:
        return price._replace(note=f"QoS {request.qos} may have another price")
    return price


def _price(request: Request, site: Site, offer: Offer, charges: Charges) -> Price:
    nodes = offer.nodes
    if site.dialect_of(offer.route).nodes_required:
        nodes = max(nodes, offer.route.min_nodes or 1)
    cores = offer.cores_per_node * (request.tasks if request.spread else nodes)
    mib = offer.ram * (request.tasks if request.spread and request.mem_per_cpu_mib else nodes)
    asked = Held(_gpus(request, offer), cores, mib, nodes)
    whole = whole_nodes(offer, asked)
    if takes_whole_nodes(request, site, offer):
        note = f"it pays for all {whole.gpus:g} GPUs of its {count_of(nodes, 'node')}"
        is_wasteful = request.gpus and whole.gpus > request.gpus
        return hourly_price(charges, whole)._replace(note=note if is_wasteful else "")
    held = asked._replace(mib=whole.mib) if request.mem_mib == ALL_MEMORY else asked
    note = _cause_of_price(charges, held) if request.gpus else ""
    return hourly_price(charges, held)._replace(note=note)


def takes_whole_nodes(request: Request, site: Site, candidate: Candidate) -> bool:
    options = (*site.dialect_of(candidate.route).options, *request.extra)
    return site.gives_whole_nodes(candidate.route) or "--exclusive" in options


def whole_nodes(candidate: Candidate, asked: Held) -> Held:
    """Return all that the job's nodes have. What the site file omits stays as it was asked."""
    node, route, nodes = candidate.node, candidate.route, asked.nodes
    return Held(
        max(asked.gpus, (node.gpus or 0) * nodes),
        max(asked.cores, (node.cores or route.max_cores or 0) * nodes),
        max(asked.mib, (node.ram or route.max_ram or 0) * nodes),
        nodes,
    )


def _gpus(request: Request, offer: Offer) -> float:
    for name, per_gpu in offer.node.shares.items():
        if request.gpu_share and request.gpu_share[0] == name:
            return request.nodes * request.gpu_share[1] / per_gpu
    return request.gpus


def _terms(charges: Charges, held: Held) -> dict[str, float]:
    return {
        "gpus": held.gpus * (charges.gpu or 0),
        "cores": held.cores * (charges.core or 0),
        "memory": held.mib / 1024 * (charges.gb or 0),
        "nodes": held.nodes * (charges.node or 0),
    }


def _cause_of_price(charges: Charges, held: Held) -> str:
    """Say so if a GPU job's cores or memory count for more than its GPUs."""
    terms = _terms(charges, held)
    causes = [name for name in ("cores", "memory") if terms[name] > terms["gpus"] + _NOISE]
    if not causes or not charges.factor:
        return ""
    amounts = {
        "cores": count_of(round(held.cores), "core"),
        "memory": f"{format_mib(round(held.mib))} of memory",
    }
    cause = (
        f"the price is set by its {' and '.join(map(amounts.__getitem__, causes))}, not its GPUs"
    )
    if charges.combine != "max" or not terms["gpus"]:
        return f"{cause}, so asking for less would lower it"
    free_cores = math.floor(terms["gpus"] / (charges.core or math.inf) + _NOISE)
    free_mib = math.floor(1024 * terms["gpus"] / (charges.gb or math.inf) + _NOISE)
    limits = {"cores": count_of(free_cores, "core"), "memory": f"{free_mib} MB"}
    lower = hourly_price(charges, held._replace(cores=0, mib=0))
    return f"{cause}; with at most {' and '.join(map(limits.__getitem__, causes))}, it is {lower}"
