"""Read the card, its memory and the CPU out of the names that a site has chosen."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..site.catalogue import MADE_IN_SEVERAL_SIZES, identify
from ..slurm.scontrol import Node

_SLICE = re.compile(r"[1-7]g[._]\d+gb", re.IGNORECASE)
_DECORATION = re.compile(r"^gpus?(?=.)|^\dx(?=[a-z])|(?<=[\ds])(x\d|gpus?|q)$")
_STATED_MEMORY = re.compile(r"(?:vram|gpu_?mem(?:ory)?)\D?(\d{1,3})(?:gi?b?)?", re.IGNORECASE)
_BARE_MEMORY = re.compile(r"(?:gpu\D?)?(\d{2,3})gb?", re.IGNORECASE)
_AMD = re.compile(r"arcturus|aldebaran|rocm|cdna|instinct|radeon|amd.?gpu|gfx9", re.IGNORECASE)
_CPU = re.compile(
    r"(?<![a-z])((?:sandy|ivy)_?bridge|haswell|broadwell|(?:sky|cascade|ice)_?lake"
    r"|(?:sapphire|emerald|granite)_?rapids|naples|rome|milan|genoa|turin|zen[2-5])(?![a-z])"
)
# Shorter names, such as a2, m10 and t4, are also what sites call racks and nodes.
_UNMISTAKABLE_LENGTH = 4


class Naming(NamedTuple):
    model: str | None
    source: str = ""
    gpu_mem_mib: int | None = None  # where a name other than the model's states it
    is_guess: bool = False


def card_in(name: str) -> str | None:
    """The longest part of a name such as gpu_a100_80gb or a6000x4 that spells a card."""
    words = [_DECORATION.sub("", word) for word in re.findall(r"[a-z0-9]+", name.lower())]
    spans = [
        "-".join(words[first : first + length])
        for length in range(len(words), 0, -1)
        for first in range(len(words) - length + 1)
    ]
    return next(filter(_is_card, spans), None)


def _is_card(spelling: str) -> bool:
    model = identify(spelling)
    if model.card is None:
        return False
    # In a100-12 the number is no size.
    return bool(model.mig_slice) or (model.memory_mib or 0) >= model.card.memory_mib / 2


def name_card(node: Node, gres_type: str | None, partitions: Sequence[str]) -> Naming:
    if gres_type and (cut := _SLICE.search(gres_type)):
        return _name_slice(node, gres_type, cut, partitions)
    typed = gres_type if identify(gres_type or "").card else card_in(gres_type or "")
    # Features and partitions describe the node, and so say nothing of one among its several types.
    is_alone = len(node.gpus) <= 1
    featured = _agreed(node.features) if is_alone else None
    if typed and featured and identify(typed).family == identify(featured).family:
        if _detail(featured) > _detail(typed):
            return _with_memory(node, featured, "its GRES type and features")
        return _with_memory(node, typed, "its GRES type")
    for model, source in (
        (typed, "its GRES type"),
        (featured, "a feature"),
        (_agreed(partitions) if is_alone else None, "its partition's name"),
    ):
        if model:
            return _with_memory(node, model, source) if is_alone else Naming(model, source)
    return Naming(None, gpu_mem_mib=_stated_memory(node) if is_alone else None)


def card_in_hosts(hosts: Iterable[str]) -> str | None:
    """A last resort. The final word is skipped, since a100 may just be the hundredth node."""
    found = {
        next((w for w in re.split(r"[-_.]", host.lower())[:-1] if is_unmistakable(w)), None)
        for host in hosts
    }
    return found.pop() if len(found) == 1 else None


def is_unmistakable(spelling: str) -> bool:
    return _is_card(spelling) and len(identify(spelling).family) >= _UNMISTAKABLE_LENGTH


def may_hold_more(spelling: str) -> bool:
    """Whether the catalogue's size for this spelling is only the smallest of several."""
    model = identify(spelling)
    is_smallest = model.card is not None and model.memory_mib == model.card.memory_mib
    return is_smallest and model.family in MADE_IN_SEVERAL_SIZES


def suggests_amd(names: Iterable[str]) -> bool:
    """Plain 'amd' does not: it usually names the CPU."""
    return any(map(_AMD.search, names))


def cpu_features(features: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each CPU architecture that is named, with the feature that names it."""
    for feature in features:
        if match := _CPU.search(feature.lower()):
            yield match[1].replace("_", ""), feature


def _agreed(names: Iterable[str]) -> str | None:
    """The most exact spelling, if the names all mean one family of whole cards."""
    cards = [card for name in names if (card := card_in(name)) and not identify(card).mig_slice]
    cards = list(filter(is_unmistakable, cards)) or cards
    if len({identify(card).family for card in cards}) != 1:
        return None
    return max(cards, key=_detail)


def _detail(spelling: str) -> tuple[bool, int]:
    model = identify(spelling)
    return model.stated_memory_mib is not None, len(model.variants)


def _name_slice(node: Node, gres_type: str, cut: re.Match[str], others: Sequence[str]) -> Naming:
    if identify(gres_type).mig_slice and identify(gres_type).card:
        return Naming(gres_type, "its GRES type")
    siblings = [kind for kind in node.gpus if kind]
    if whole := card_in(gres_type) or _agreed([*siblings, *node.features]) or _agreed(others):
        return Naming(f"{identify(whole).family}_{cut[0]}", "its GRES type and other names")
    return Naming(None)


def _with_memory(node: Node, model: str, source: str) -> Naming:
    identity = identify(model)
    if identity.stated_memory_mib:
        return Naming(model, source)
    least = identity.memory_mib or 0
    bare = [int(m[1]) * 1024 for f in node.features if (m := _BARE_MEMORY.fullmatch(f))]
    # A bare size may be the node's RAM, so it must suit the card and not the node.
    suited = (size for size in bare if least <= size <= 2 * least < (node.ram_mib or 0) / 1.2)
    return Naming(model, source, _stated_memory(node) or next(suited, None))


def _stated_memory(node: Node) -> int | None:
    stated = (int(m[1]) * 1024 for f in node.features if (m := _STATED_MEMORY.fullmatch(f)))
    return node.gpu_mem_mib or next(stated, None)
