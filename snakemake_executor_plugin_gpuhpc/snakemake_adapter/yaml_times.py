"""Refuse a time limit that YAML has made of an unquoted 12:00:00, which it reads as 43200."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..debug import ignoring
from ..errors import RequestError

_UNQUOTED = re.compile(rb"[^#]*:\s+([1-9]\d*):([0-5]\d):([0-5]\d)\s*(?:[,}#]|$)")


class UnquotedTimes:
    def __init__(self) -> None:
        self._written_at: dict[int, str] = {}

    def note_profiles(self, paths: Iterable[str]) -> None:
        for path in paths:
            with ignoring(OSError):
                self.note_file(path, Path(path).read_bytes())

    def note_file(self, path: object, content: bytes) -> None:
        """Note the unquoted times in a profile or a config file."""
        for number, line in enumerate(content.splitlines(), start=1):
            if time := _UNQUOTED.match(line):
                hours, minutes, seconds = map(int, time.groups())
                self._written_at[(hours * 60 + minutes) * 60 + seconds] = (
                    f"{path}, line {number}, which has {hours}:{minutes:02}:{seconds:02}"
                )

    def refuse_if_misread(self, minutes: int | None) -> None:
        if minutes in self._written_at:
            raise RequestError(
                f"its time limit of {minutes} minutes seems to come from "
                f"{self._written_at[minutes]} without quotes. YAML turns that into a number of "
                "seconds. Put quotes around it."
            )
