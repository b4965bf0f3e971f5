"""Write a discovered site as a site file that a person can read and correct."""

import textwrap
from collections.abc import Iterator, Mapping

from pydantic import BaseModel

from ..site.profile import yaml_text
from ..units import exact_size
from .draft import Draft

DOUBT = "CHECK"
_SIZES = ("gpu_mem", "ram", "max_ram", "max_ram_per_gpu")
_TIMES = ("max_time", "default_time", "qos_by_time")
_LISTS = ("nodes", "routes", "cpu_routes")
_ABOUT = {
    "dialect": "How sbatch wants a request spelled, where that differs from the defaults.",
    "account": "sbatch refused jobs that named no account. Yours is in config.yaml.",
    "gpu_account": "GPU jobs need an account of their own. Yours is in config.yaml.",
    "nodes": "What exists. A rule's gpu_model is compared with each class's model and name.",
    "routes": "How GPU jobs get there, the preferred first. Of equal rank, the sooner start wins.",
    "cpu_routes": "The same for jobs without a GPU.",
    "accounting": "sacct did not answer, so jobs are tracked with squeue alone.",
}


def render(draft: Draft) -> str:
    return "\n".join(_lines(draft)) + "\n"


def _lines(draft: Draft) -> Iterator[str]:
    site = draft.site
    yield "# Written by gpuhpc init --discover; yours to edit. gpuhpc doctor checks it."
    yield f"# {DOUBT} marks what could not be learned."
    yield from _remarks(draft, (), "")
    for key, value in _fields(site).items():
        if key in _ABOUT:
            yield from ("", f"# {_ABOUT[key]}")
        if key in _LISTS and isinstance(value, Mapping):
            yield f"{key}:"
            for name, section in value.items():
                yield from _remarks(draft, (key, name), "  ")
                yield f"  {yaml_text(name)}:"
                fields = _fields(section).items()
                yield from (f"    {inner}: {_value(inner, item)}" for inner, item in fields)
        else:
            yield from [""] if key in ("max_submit", "max_array_size") else []
            yield f"{key}: {_value(key, value)}"
    if draft.left_out:
        yield from ("", "# Left out:")
        for reason in dict.fromkeys(draft.left_out):
            yield from _comment(f"- {reason}", "")


def _remarks(draft: Draft, at: tuple[str, ...], indent: str) -> Iterator[str]:
    for remark in draft.remarks:
        if remark.at == at:
            yield from _comment(
                f"{DOUBT}: {remark.text}" if remark.is_doubt else remark.text, indent
            )


def _comment(text: str, indent: str) -> list[str]:
    printable = "".join(char if char.isprintable() else " " for char in text)
    start = f"{indent}# "
    return textwrap.wrap(printable, 100, initial_indent=start, subsequent_indent=f"{start}  ")


def _fields(section: BaseModel) -> dict[str, object]:
    """What differs from the defaults."""
    return {
        key: getattr(section, key)
        for key, field in type(section).model_fields.items()
        if getattr(section, key) != field.default
    }


def _value(key: str, value: object) -> str:
    if isinstance(value, BaseModel):
        # Not _fields: a route's dialect may set a default, to override the site's.
        value = value.model_dump(exclude_unset=True)
    if isinstance(value, Mapping):
        pairs = (f"{yaml_text(k)}: {_value(key, item)}" for k, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(yaml_text, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, int):
        return yaml_text(str(value))
    if key in _SIZES:
        return exact_size(value)
    if key in _TIMES:
        size, unit = next(u for u in ((1440, "d"), (60, "h"), (1, "m")) if value % u[0] == 0)
        return f"{value // size}{unit}"
    return f"{value}s" if key == "grace_time" else str(value)
