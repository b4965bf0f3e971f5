"""Digests that tell whether a job is still the same work: its code, parameters and inputs."""

import contextlib
import hashlib
import json
import os
import re
import string
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from snakemake.io import is_flagged

# These may change between attempts at the same work, or are digested by other means.
_NOT_CODE = {"input", "output", "log", "params", "wildcards", "threads", "resources", "jobid"}


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(_stable(parts)).encode()).hexdigest()[:16]


def member_key(job: Any) -> str:
    return digest(job.rule.name, job.wildcards_dict)


def code_digest(job: Any) -> str:
    rule = job.rule
    params = getattr(job, "non_derived_params", job.params)
    return digest(
        rule.shellcmd or getattr(rule, "run_func_src", None),
        _values_in_command(job),
        [_source(job, path) for path in (rule.script, rule.notebook) if path],
        [rule.wrapper, job.container_img_url, job.conda_env and job.conda_env.content_hash],
        list(params),
        [str(path) for path in job.input],
    )


def input_stamps(paths: Iterable[Any]) -> list[object]:
    stamps: list[object] = []
    for path in sorted(paths):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            # A local copy of stored data is dated by its download.
            is_dated = not (is_flagged(path, "ancient") or is_flagged(path, "storage_object"))
            stamps.append([str(path), status.st_size, is_dated and status.st_mtime_ns])
    return stamps


@cache
def _fields(command: str) -> list[str]:
    try:
        names = [name for _, name, _, _ in string.Formatter().parse(command) if name]
    except ValueError:
        return []
    return [name for name in names if re.split(r"[.\[]", name)[0] not in _NOT_CODE]


def _values_in_command(job: Any) -> list[str]:
    """Such as {config[epochs]}, which changes the command and not the rule."""
    values = []
    for name in _fields(job.rule.shellcmd or ""):
        with contextlib.suppress(Exception):
            values.append(job.format_wildcards(f"{{{name}}}"))
    return values


def _source(job: Any, script: object) -> str:
    name = str(script)
    with contextlib.suppress(Exception):
        name = job.format_wildcards(name)
    with contextlib.suppress(OSError):
        local_folder = getattr(job.rule.basedir, "path", "")
        return hashlib.sha256(Path(str(local_folder), name).read_bytes()).hexdigest()
    return name


def _stable(value: object) -> object:
    """The same in every process, which a set's order and an object's address are not."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return sorted(([str(key), _stable(item)] for key, item in value.items()), key=str)
    if isinstance(value, set | frozenset):
        return sorted(map(_stable, value), key=str)
    if isinstance(value, list | tuple):
        return [_stable(item) for item in value]
    for whole in ("tolist", "to_dict"):  # arrays and tables shorten their repr
        with contextlib.suppress(Exception):
            return _stable(getattr(value, whole)())
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))
