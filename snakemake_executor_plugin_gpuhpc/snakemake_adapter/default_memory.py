"""Recognise the memory that Snakemake adds to any default-resources that set none."""

import re
from collections.abc import Sequence

from ..resources.request import Request

FORMULA = "min(max(2*input.size_mb, 1000), 8000)"
DISK_FORMULA = "max(2*input.size_mb, 1000)"  # later versions add a size for jobs with no input
WITHOUT_INPUT_MB = 1000
EXPLANATION = (
    "the memory is Snakemake's own default, which it adds to any default-resources: twice the size "
    "of the input, from 1000 to 8000 MB. For another figure, set mem in the rule or in "
    "default-resources"
)


def is_needed(request: Request) -> bool:
    """Tell whether a request that was read without the formula has no memory at all."""
    return request.mem_mib is None and not (request.mem_per_cpu_mib or request.mem_per_gpu_mib)


def is_added(defaults: Sequence[str]) -> bool:
    """Tell whether Snakemake adds the formula to these NAME=VALUE defaults."""
    own = (pair for pair in defaults if FORMULA not in pair)
    return bool(defaults) and not any(re.match(r"\s*mem(_mi?b)?\s*=", pair) for pair in own)
