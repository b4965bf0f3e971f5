"""Write a discovered site as a site file that a person can read and correct."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pydantic import BaseModel

from ..site.model import Charges, JobSetup, Site
from ..site.profile import yaml_text
from ..units import exact_size

_HEADER = """\
# Written by gpuhpc init --discover. You may edit this file, and test it with gpuhpc doctor.
# A comment that starts with CHECK marks something that gpuhpc could not find out."""
_SIZES = ("gpu_mem", "ram", "min_ram", "max_ram", "max_ram_per_gpu", "ram_per_core")
_TIMES = ("max_time", "default_time", "qos_by_time", "max_total_time")
_INTRODUCTIONS = {
    "dialect": "The sbatch options that this cluster wants, where they differ from the defaults.",
    "account": "sbatch refused jobs without an account. Your account is set in config.yaml.",
    "gpu_account": "GPU jobs need a separate account. It is set in config.yaml.",
    "nodes": "The classes of GPU nodes. A rule's gpu_model may be a class's model or its name.",
    "routes": "The partitions and QoS for GPU jobs, in order of preference. Among routes with the "
    "same rank, a job takes the one where it starts soonest.",
    "cpu_routes": "The partitions and QoS for jobs without a GPU, in order of preference.",
    "scratch": "How a rule's disk_mb is asked for, and the folder that becomes its tmpdir.",
    "charges": "Slurm's billing. Each route has its weights, and the factor of its QoS.",
    "accounting": "sacct did not work, so gpuhpc tracks jobs with squeue only.",
}


class Comment(NamedTuple):
    at: tuple[str, ...]  # such as ("nodes", "a100"); empty for the whole site
    text: str
    check: bool = True  # whether the user should check it

    def __str__(self) -> str:
        return f"{'.'.join(self.at)}: {self.text}" if self.at else self.text


class DiscoveredSite(NamedTuple):
    site: Site
    account: str | None
    gpu_account: str | None  # None if it is the same
    comments: list[Comment]
    left_out: list[str]  # partitions and nodes that cannot be used, each with the reason


def site_file_text(found: DiscoveredSite) -> str:
    lines = [_HEADER, *_comments_at(found)]
    for key, value in _non_default_fields(found.site).items():
        if key in _INTRODUCTIONS or key in ("max_submit", "max_array_size"):
            lines += ["", *_comment(_INTRODUCTIONS.get(key, ""))]
        if key in ("nodes", "routes", "cpu_routes") and isinstance(value, Mapping):
            lines.append(f"{key}:")
            for name, section in value.items():
                lines += [*_comments_at(found, key, name), f"  {yaml_text(name)}:"]
                for field, item in _non_default_fields(section).items():
                    lines.append(f"    {field}: {yaml_text(_with_units(field, item))}")
        else:
            lines.append(f"{key}: {yaml_text(_with_units(key, value))}")
    if found.left_out:
        lines += ["", "# These partitions and nodes were left out:"]
        lines += [line for reason in found.left_out for line in _comment(f"- {reason}")]
    return "\n".join(lines) + "\n"


def _comments_at(found: DiscoveredSite, *at: str) -> Iterator[str]:
    for comment in found.comments:
        if comment.at == at:
            text = f"CHECK: {comment.text}" if comment.check else comment.text
            yield from _comment(text, "  " if at else "")


def _comment(text: str, indent: str = "") -> list[str]:
    printable = "".join(char if char.isprintable() else " " for char in text)
    start = f"{indent}# "
    return textwrap.wrap(printable, 100, initial_indent=start, subsequent_indent=f"{start}  ")


def _non_default_fields(section: BaseModel) -> dict[str, object]:
    fields = type(section).model_fields
    in_order = sorted(section, key=lambda item: item[0] in JobSetup.model_fields)
    return {key: value for key, value in in_order if value != fields[key].default}


def _with_units(key: str, value: object) -> object:
    """Turn a value into plain data, with the unit that its key needs."""
    match value:
        case Charges():
            return _with_units(key, value.model_dump(exclude_defaults=True))
        case BaseModel():  # a route's dialect may repeat a default, to override the site's
            return value.model_dump(exclude_unset=True)
        case Mapping():
            return {name: _with_units(key, item) for name, item in value.items()}
        case float():
            return int(value) if value.is_integer() else float(f"{value:.12g}")
        case int() if key in _SIZES:
            return exact_size(value)
        case int() if key in _TIMES:
            minutes, unit = next(u for u in ((1440, "d"), (60, "h"), (1, "m")) if value % u[0] == 0)
            return f"{value // minutes}{unit}"
    return f"{value}s" if key == "grace_time" else value
