"""The GPU models that gpuhpc knows: their spellings, vendor and nominal memory."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

Vendor = Literal["nvidia", "amd"]

# name:GB, then other spellings. A model made in several sizes has its smallest here, so that a
# site file without gpu_mem never promises too much.
_CATALOGUE: dict[Vendor, str] = {
    "nvidia": """
        k20:5,k20m,k20c k20x:6,k20xm k40:12,k40m,k40c k80:12 m10:8 m40:12 m60:8
        p4:8 p40:24 p100:12 v100:16 t4:16
        a2:16 a10:24 a10g:24 a16:16 a30:24 a40:48 a100:40 a800:40 l4:24 l20:48 l40:48 l40s:48
        h20:96 h100:80 h800:80 h200:141 gh200:96 b100:180 b200:180 b300:270 gb200:186 gb300:279
        titanx:12,gtxtitanx,titanxpascal titanxp:12 titanv:12 titanrtx:24,rtxtitan
        gtx980:4 gtx1070:8 gtx1080:8 gtx1080ti:11 rtx2070:8 rtx2080:8 rtx2080ti:11,gtx2080ti
        rtx3060:12
        rtx3070:8 rtx3080:10 rtx3080ti:12 rtx3090:24 rtx3090ti:24 rtx4070:12 rtx4080:16
        rtx4070ti:12 rtx4090:24 rtx5080:16 rtx5090:32 p4000:8 p5000:16 p6000:24 gp100:16 gv100:32
        rtx4000:8 rtx5000:16 rtx6000:24 rtx8000:48
        a2000:6,rtxa2000 a4000:16,rtxa4000 a4500:20,rtxa4500 a5000:24,rtxa5000
        a5500:24,rtxa5500 a6000:48,rtxa6000
        rtx2000ada:16 rtx4000ada:20 rtx4500ada:24 rtx5000ada:32 rtx5880ada:48
        rtx6000ada:48,ada6000
        pro6000:96,rtxpro6000
    """,
    "amd": """
        mi25:16 mi50:16 mi60:32 mi100:32 mi210:64 mi250:64 mi250x:64 mi300a:128 mi300x:192
        mi325x:256 mi350x:288 mi355x:288 w6800:32,prow6800 w7900:48,prow7900
    """,
}
BRANDS: dict[str, Vendor] = {
    **dict.fromkeys(("nvidia", "tesla", "geforce", "quadro"), "nvidia"),
    **dict.fromkeys(("amd", "instinct", "radeon"), "amd"),
}
MADE_IN_SEVERAL_SIZES = ("m40", "p100", "v100", "a100", "a800", "h100", "gh200", "mi50")
_BRAND_PREFIX = re.compile(rf"^(?:{'|'.join(BRANDS)})+(?=.)")
_FORM = r"pcie|sxm[2-6]?|nvl|oam"
_MARKETING = r"hbm\de?|dgxs|ls$|generation|blackwell|maxq|(?:server|workstation)(?:edition)?"
_SUFFIX = re.compile(
    rf"(?P<revision>s(?!xm|erver)(?:uper)?)?(?:(?P<form>{_FORM})|(?P<mig>mig)"
    rf"|(?P<gb>[1-9]\d{{1,2}}|[4-8](?=g))(?:gi?b?)?|{_MARKETING}){{0,8}}"
)
_MIG_SLICE = re.compile(r"([1-7])g[\W_]?([1-9]\d{0,2})gb")
_GB_OF_VARIANT = {("v100", "s"): 32, ("h100", "nvl"): 94}
_WITH_SIZE = {"v100x": "v10032gb"}  # sites' own names for one size of a model
# These figures in a GH200's name are the memory of its CPU.
_NOT_GPU_MEMORY = {("gh200", "120"), ("gh200", "480")}


@dataclass(frozen=True)
class KnownGpu:
    name: str
    vendor: Vendor
    memory_mib: int


@dataclass(frozen=True)
class Model:
    """The parts of a GPU name: A100-SXM4-80GB is the family a100, a variant and a memory size."""

    family: str
    known_gpu: KnownGpu | None = None
    variants: frozenset[str] = frozenset()
    mig_slice: str | None = None
    stated_memory_mib: int | None = None

    @property
    def memory_mib(self) -> int | None:
        if self.stated_memory_mib or self.mig_slice or not self.known_gpu:
            return self.stated_memory_mib
        sizes = (_GB_OF_VARIANT.get((self.family, v), 0) * 1024 for v in self.variants)
        return max([self.known_gpu.memory_mib, *sizes])

    def accepts(self, offered: "Model", offered_memory_mib: int | None) -> bool:
        """Tell whether the offered model satisfies a rule that names this one."""
        return (
            self.family == offered.family
            and self.mig_slice == offered.mig_slice
            and self.stated_memory_mib in (None, offered_memory_mib)
            and all(any(v.startswith(mine) for v in offered.variants) for mine in self.variants)
        )

    def may_be(self, offered: "Model", offered_memory_mib: int | None) -> bool:
        """Tell whether it accepts a model whose name leaves out the form, such as PCIe or SXM4."""
        mine, theirs = (
            next((v for v in model.variants if re.fullmatch(_FORM, v)), "")
            for model in (self, offered)
        )
        if not mine.startswith(theirs) or (offered_memory_mib or 0) < (self.memory_mib or 0):
            return False
        return replace(self, variants=self.variants - {mine}).accepts(offered, offered_memory_mib)


def normalise_name(spelling: str) -> str:
    """Drop what does not matter in a name: case, separators and brands."""
    return _BRAND_PREFIX.sub("", re.sub(r"[\W_]+", "", spelling.lower()))


def _spellings() -> Iterator[tuple[str, KnownGpu]]:
    for vendor, table in _CATALOGUE.items():
        for entry in table.split():
            name, gigabytes, *aliases = re.split("[:,]", entry)
            for spelling in (name, re.sub(r"^[rg]tx", "", name), *aliases):
                yield spelling, KnownGpu(name, vendor, int(gigabytes) * 1024)


_KNOWN_GPUS = dict(_spellings())


@cache
def identify(spelling: str) -> Model:
    """Split a GPU name into its parts. An unknown name is a family of its own."""
    if mig := _MIG_SLICE.search(spelling := spelling.lower()):
        whole = identify(spelling[: mig.start()] + spelling[mig.end() :])
        name = f"{mig[1]}g{mig[2]}gb"
        return replace(whole, mig_slice=name, stated_memory_mib=int(mig[2]) * 1024)
    text = normalise_name(spelling)
    text = _WITH_SIZE.get(text, text)
    for length in range(min(len(text), 16), 1, -1):
        known_gpu = _KNOWN_GPUS.get(text[:length])
        if known_gpu and (suffix := _SUFFIX.fullmatch(text[length:])):
            gigabytes = None if (known_gpu.name, suffix["gb"]) in _NOT_GPU_MEMORY else suffix["gb"]
            return Model(
                family=known_gpu.name,
                known_gpu=known_gpu,
                variants=frozenset(filter(None, (suffix["revision"], suffix["form"]))),
                mig_slice=suffix["mig"],
                stated_memory_mib=int(gigabytes) * 1024 if gigabytes else None,
            )
    return Model(family=text)


def common_models(lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Return the names that satisfy every list: of "a100" and "a100-80gb", the second."""

    def serves(offered: str, wanted: str) -> bool:
        return identify(wanted).accepts(identify(offered), identify(offered).stated_memory_mib)

    named = dict.fromkeys(model for models in lists for model in models)
    return tuple(m for m in named if all(any(serves(m, w) for w in wanted) for wanted in lists))
