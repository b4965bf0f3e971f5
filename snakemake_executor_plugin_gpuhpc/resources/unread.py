"""Tell a resource that asks for hardware in a way that gpuhpc cannot read from a mere counter."""

import difflib
import re
from functools import cache

from ..site.catalogue import identify
from .names import mentions_gpu
from .request import format_resource

_OFF = ("", "0", "false", "no", "none", "off", "cpu")
_MOST_GPUS = 8  # a larger figure under an unknown name is a size, a share or a version
_SBATCH_OPTION = re.compile(
    r"""(?<![\w-])(?:--(?P<name>gpus(?:-per-node|-per-task)?)[=\s]|-G\s*(?=[\w:.-]*\d\b)"""
    r"""|(?:--)?(?P<gres>gres)[=\s](?=\S*\bgpu\b))['"]?(?P<value>[\w:,./-]+)"""
)
# As in PBS's ngpus=1, Grid Engine's gpu_card=1 and LSF's -gpu num=1.
_OTHER_OPTION = re.compile(
    r"(?<![\w/])(?:(?:gres/)?\w*gpu\w*\s*[=:]\s*(?:[a-z]\w*:)?|-gpu\s+\S*?num=)(?P<value>\d+)"
    r"|(?<!\S)--?(?:use[-_])?(?:gpu|cuda)(?!\S)|(?<!\S)-[lpq]\s+gpu",
    re.IGNORECASE,
)
_DEVICE = re.compile(r"(?:gpu|cuda)(?::\d+)?", re.IGNORECASE)
_HOLDS_INDEX = re.compile(r"(?:id|index|device)s?$")
_NAMES_HARDWARE = re.compile(r"queue|partition|device|(?:machine|node)_?type|feature|hardware")
_OFTEN_MISSPELT = (
    *("runtime", "mem_mb", "mem_mb_per_cpu", "cpus_per_task", "tasks_per_node"),
    *("slurm_partition", "slurm_account", "constraint"),
)
_OTHER_SCHEDULERS = {"h_rt": "runtime", "h_vmem": "mem_mb", "mem_free": "mem_mb"}
_HINTS = {
    **dict.fromkeys(("extra", "slurm", "exclude", "nodelist"), "slurm_extra"),
    "queue": "slurm_partition",
}


def is_off(value: object) -> bool:
    return str(value).strip("'\" ").lower() in _OFF


def gpu_line(name: str, value: object, *, is_default: bool = False) -> str | None:
    """Write the resource that gets the GPUs which an unknown one asks for, if it asks for any."""
    name, text = name.lower(), str(value).strip("'\" ")
    if option := _SBATCH_OPTION.search(text):
        meant = (option["name"] or option["gres"] or "gpus").replace("-", "_")
        meant, amount = "gpu" if meant == "gpus" else meant, option["value"]
        if amount.rpartition(":")[2] == "0":
            return None
        return f"{meant}={amount}" if amount.isdecimal() else format_resource(meant, amount)
    if option := _OTHER_OPTION.search(text):
        return None if option["value"] == "0" else f"gpu={option['value'] or 1}"
    if is_default and not text.isdecimal():
        return None  # it describes the GPUs of those rules that ask for some
    if mentions_gpu(name) and _HOLDS_INDEX.search(name) and text.isdecimal():
        return "gpu=1"
    if mentions_gpu(name) and not is_off(text):
        return f"gpu={text if re.fullmatch(f'[1-{_MOST_GPUS}]', text) else 1}"
    is_hardware = _NAMES_HARDWARE.search(name) and "/" not in text and mentions_gpu(text)
    return "gpu=1" if _DEVICE.fullmatch(text) or is_hardware else None


def resource_meant(name: str, value: object) -> str | None:
    """Return the resource that an unknown one can only be a wrong name for."""
    if mentions_gpu(name):
        return "gpu_model" if isinstance(value, str) and identify(value).known_gpu else None
    return None if is_off(value) else _OTHER_SCHEDULERS.get(name) or _close(name, _OFTEN_MISSPELT)


def hint(name: str, own_names: tuple[str, ...]) -> str | None:
    """Guess which resource an unknown name was meant to be."""
    name = name.lower()
    last_guess = "gpu" if "gpu" in name else "slurm_extra" if name.startswith("slurm_") else None
    return _HINTS.get(name) or _close(name, own_names) or last_guess


@cache
def _close(name: str, names: tuple[str, ...]) -> str | None:
    name = name.lower().removeprefix("slurm_")
    by_stem = {each.removeprefix("slurm_"): each for each in names}
    return next((by_stem[s] for s in difflib.get_close_matches(name, by_stem, 1, 0.8)), None)
