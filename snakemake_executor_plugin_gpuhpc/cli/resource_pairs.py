"""Read resources that are given on the command line, as Snakemake would read them in a rule."""

import math
import re
from collections.abc import Iterable
from typing import Any

import humanfriendly

from ..debug import ignoring
from ..errors import GpuhpcError
from ..resources import values

_FORMAT_HINTS = {
    "threads": "write a count, such as 8",
    "mem": "write a size, such as 32GB",
    "disk": "write a size, such as 100GB",
    "runtime": "write a time, such as 36h",
}


def read_pairs(words: Iterable[str], flag: str) -> dict[str, Any]:
    """Read the NAME=VALUE pairs that follow this flag. One word may hold several, with commas."""
    resources = {}
    for pair in (pair for word in words for pair in re.split(r",\s*(?=\w+=)", word)):
        name, equals, value = pair.rstrip(",").partition("=")
        if not equals:
            raise GpuhpcError(
                f"{flag} takes NAME=VALUE pairs, such as mem=8GB; {pair!r} is not one."
            )
        resources[name] = as_snakemake_reads(name, value, flag)
    return resources


def as_snakemake_reads(name: str, value: str, flag: str) -> Any:
    """Convert a value as Snakemake would before gpuhpc sees it. Its 1GB is 1000 MB, not 1024."""
    try:
        if name == "threads":
            return values.positive(value)
        if value.isdecimal() and len(value) < 20:
            return int(value)
        if name in ("mem", "disk") and not values.is_number(value):
            return f"{math.ceil(humanfriendly.parse_size(values.text(value)) / 1e6)}MB"
        if name == "runtime" and not values.is_number(value):
            with ignoring(humanfriendly.InvalidTimespan):  # it may be in Slurm's form
                return max(1, round(humanfriendly.parse_timespan(values.text(value))) // 60)
    except (ValueError, humanfriendly.InvalidSize):
        message = f"{flag}: Snakemake cannot read {name}={value}; {_FORMAT_HINTS[name]}."
        raise GpuhpcError(message) from None
    return {"True": True, "False": False}.get(value, value)
