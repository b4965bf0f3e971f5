"""Recognise what a resource means from its name, where that is not one of gpuhpc's own."""

import re
from functools import cache
from typing import NamedTuple

from ..site.catalogue import identify


class Spelling(NamedTuple):
    resource: str
    unit: str = ""  # of a bare number, as in mem_gb


_NUMBER_OF = "(?:n|nr|nb|num|number|numberof|req|request|total)?"
_COUNT = "(?:count|num|number|needed|required|requested)?"
_MEMORY = "(?:mem|memory|ram)"
_GPU_MEMORY = f"(?:min)?(?:(?:gpu|cuda){_MEMORY}|(?:gpu)?vram)"
_GB, _MB = "(gi?b|g)?", "(?:mi?b)"
_TIME = "(?:max)?(?:(?:wall|run)?time(?:limit)?|wall(?:clock)?(?:time)?)"
# Each pattern is for a name in lower case, without underscores. A group captures the unit.
_SPELLINGS = {
    f"{_NUMBER_OF}gpus?{_COUNT}": "gpu",
    "nvidiagpus?": "nvidia_gpu",
    f"{_NUMBER_OF}gpuspernode": "gpus_per_node",
    "(?:use|need|require|with|has|is)s?(?:gpus?|cuda)|cuda|accelerators?": "use_gpu",
    "gpu(?:type|model|name|kind)s?": "gpu_model",
    f"{_GPU_MEMORY}{_GB}": "gpu_mem",
    f"{_GPU_MEMORY}{_MB}": "gpu_mem_mb",
    f"{_NUMBER_OF}(?:cpu|core|cpucore|thread|proc)s?{_COUNT}|ppn": "threads",
    f"{_NUMBER_OF}nodes": "nodes",
    "ntasks": "tasks",
    "ntaskspernode": "tasks_per_node",
    f"(?:max|req|request|total)?{_MEMORY}{_GB}": "mem",
    f"(?:max|req|request|total)?{_MEMORY}{_MB}": "mem_mb",
    f"{_MEMORY}{_MB}?{_GB}per(?:cpu|core|thread){_MB}?{_GB}": "mem_mb_per_cpu",
    f"{_MEMORY}{_MB}?{_GB}pergpu{_MB}?{_GB}": "mem_mb_per_gpu",
    "disk(gi?b)": "disk",
    f"{_TIME}(s|secs?|seconds|m|mins?|minutes|h|hrs?|hours?|d|days)?": "runtime",
    "(minutes|hours|hrs)": "runtime",
    "partition": "slurm_partition",
    "account": "slurm_account",
}
_GPU_WORD = re.compile(r"gpu|^(?:cuda|vram|nvidia|tesla$|rocm|accelerator|gres$)")
_SHORT_MODELS = ("a30", "a40", "l4", "l40", "t4")  # the other short names have many other uses


@cache
def spelling_of(name: str, own_names: tuple[str, ...]) -> Spelling | None:
    """Return the resource that a name such as num_gpus, slurm_gres or wall_time stands for."""
    if name.startswith("_"):
        return None
    plain = name.lower().removeprefix("slurm_").replace("_", "")
    for pattern, resource in _SPELLINGS.items():
        if match := re.fullmatch(pattern, plain):
            return Spelling(resource, next(filter(None, match.groups()), ""))
    return next((Spelling(own) for own in own_names if own.replace("_", "") == plain), None)


def mentions_gpu(name: str) -> bool:
    """Tell whether the name of a resource, partition or feature has a GPU or a GPU model in it."""
    if re.search(r"(?<![a-z])(?:non?|not|without)[\W_]?(?:gpu|cuda)", name := name.lower()):
        return False
    return any(_GPU_WORD.search(word) or _is_model(word) for word in re.split(r"[\W_]+", name))


def _is_model(word: str) -> bool:
    gpu = None if word.isdecimal() else identify(word).known_gpu
    return bool(gpu and (len(gpu.name) >= 4 or gpu.name in _SHORT_MODELS))
