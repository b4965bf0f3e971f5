"""Compare a site file's charges with Slurm's billing weights."""

import math
from collections.abc import Iterator
from statistics import median

from ..discovery.access import SubmitTarget
from ..discovery.charges import UNIT, route_charges, site_charges
from ..placement.candidates import Candidate
from ..placement.prices import Held, charges_of, format_charge, hourly_price, whole_nodes
from ..site.model import NodeClass, PartitionRoute, Site
from .findings import Finding

_TOLERANCE = 0.05  # user guides round their figures
_SMALLEST = Held(gpus=1, cores=1, mib=1024, nodes=1)


def check_charges(
    site: Site, targets: list[tuple[PartitionRoute, SubmitTarget]]
) -> Iterator[Finding]:
    """Price a few jobs by the file and by Slurm. The site's unit may be any multiple of Slurm's."""
    samples = [sample for part, target in targets for sample in _samples(site, part, target)]
    if samples and not any(unit for _, unit, _, _ in samples):
        message = "the cluster has billing weights, but the profile has no charges"
        yield Finding("note", "charges", f"{message}; gpuhpc init --discover shows them")
    for unit in dict.fromkeys(unit for _, unit, _, _ in samples if unit):
        priced = [sample for sample in samples if sample[1] == unit]
        ratios = [live / written for _, _, written, live in priced if written and live]
        scale = median(ratios) if ratios and unit != UNIT else 1
        wrong = {
            title: f"{format_charge(live / scale, unit)} an hour on the cluster, but "
            f"{format_charge(written, unit)} in the profile"
            for title, _, written, live in reversed(priced)
            if not math.isclose(written * scale, live, rel_tol=_TOLERANCE)
        }
        for title, text in reversed(wrong.items()):
            yield Finding("warning", "charges", f"{title}: a sample job costs {text}")


def _samples(
    site: Site, part: PartitionRoute, target: SubmitTarget
) -> Iterator[tuple[str, str | None, float, float]]:
    """Yield a title, the file's unit, and the file's and Slurm's price for each sample job."""
    for name in part.classes or ("",):
        node = site.nodes.get(name, NodeClass())
        candidate = Candidate(part.name, part.spec, name, node)
        shared, own = site_charges(target), route_charges(target, node.gres_type)
        if not (shared and own):
            continue
        live = own.model_copy(update={"combine": shared.combine})
        written = charges_of(site, candidate)
        smallest = _SMALLEST._replace(gpus=int(bool(name)))
        whole = whole_nodes(candidate, smallest)
        sizes = (smallest, smallest._replace(cores=whole.cores), smallest._replace(mib=whole.mib))
        for held in (whole,) if site.gives_whole_nodes(part.spec) else sizes:
            price = written and hourly_price(written.model_copy(update={"rounding": None}), held)
            yield (
                f"{part.title}, class {name}" if name else part.title,
                price.unit if price else None,
                price.per_hour if price else 0,
                hourly_price(live, held).per_hour,
            )
