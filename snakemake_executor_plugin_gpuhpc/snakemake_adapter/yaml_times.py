"""Refuse a time limit that YAML has made of an unquoted 12:00:00, which it reads as 43200."""

import re
from pathlib import Path

from ..debug import ignoring
from ..errors import RequestError

_UNQUOTED = re.compile(rb"[^#]*:\s+([1-9]\d*):([0-5]\d):([0-5]\d)\s*(?:[,}#]|$)")
_written_at: dict[int, str] = {}


def forget() -> None:
    _written_at.clear()


def note_profiles(parser: object) -> None:
    """Note the unquoted times in the profiles that Snakemake's argument parser has read."""
    for path in getattr(parser, "_default_config_files", ()):
        with ignoring(OSError):
            note_file(path, Path(path).read_bytes())


def note_file(path: object, content: bytes) -> None:
    """Note the unquoted times in a profile or a config file."""
    for number, line in enumerate(content.splitlines(), start=1):
        if time := _UNQUOTED.match(line):
            hours, minutes, seconds = map(int, time.groups())
            _written_at[(hours * 60 + minutes) * 60 + seconds] = (
                f"{path}, line {number}, which has {hours}:{minutes:02}:{seconds:02} without quotes"
            )


def refuse_if_misread(minutes: int | None) -> None:
    if minutes in _written_at:
        raise RequestError(
            f"its time limit of {minutes} minutes seems to come from {_written_at[minutes]}. YAML "
            "turns that into a number of seconds. Put quotes around it."
        )
