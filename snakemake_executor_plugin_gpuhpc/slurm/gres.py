"""The GPUs in a list of generic resources, as scontrol and sinfo print it."""

import re
from collections import Counter


def gres_entries(text: str) -> list[str]:
    """Without the sockets and indices in parentheses, which hold commas and colons too."""
    return re.sub(r"\([^)]*\)", "", text).split(",")


def gpus_by_type(text: str) -> Counter[str | None]:
    gpus: Counter[str | None] = Counter()
    for entry in gres_entries(text):
        name, *details = (part for part in entry.split(":") if part != "no_consume")
        if name == "gpu":
            count = int(details.pop()) if details and details[-1].isdecimal() else 1
            gpus[next(filter(None, details), None)] += count
    return +gpus
