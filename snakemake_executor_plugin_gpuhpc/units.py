"""Sizes and durations as people write them."""

import math
import re
from fractions import Fraction

_NUMBER = r"\d{1,15}(?:\.\d+)?"  # bounded, so that a float holds it
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgt])(?:i?b)?)?", re.IGNORECASE | re.ASCII)
_MIB_PER = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
_CLOCK = re.compile(r"(?:(\d{1,9})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?")
_TERM = re.compile(rf"({_NUMBER})\s*([a-z]+)[\s,]*")
_SECONDS_PER = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}


def parse_mib(text: str, *, bare_is_mib: bool = False) -> int:
    """Read a size the way Slurm and hardware vendors mean it: G, GB and GiB are all 1024 MiB."""
    match = _SIZE.fullmatch(" ".join(text.split()))
    if not match:
        raise ValueError(f"{text!r} is not a size; write it like 48GB")
    if not match[2] and not bare_is_mib:
        raise ValueError(f"{text!r} has no unit; write {match[1]}GB or {match[1]}MB")
    return math.ceil(float(match[1]) * _MIB_PER[(match[2] or "m").lower()])


def parse_seconds(text: str, *, bare_is_seconds: bool = False) -> int:
    """Read Slurm's time forms (a bare number is minutes) or words such as 1d12h."""
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text):
        text += "s" if bare_is_seconds else "m"
    if clock := _CLOCK.fullmatch(text):
        fields = [int(field) for field in clock.groups()[1:] if field is not None]
        starts_with_hours = clock[1] is not None or len(fields) == 3
        scales = (3600, 60, 1) if starts_with_hours else (60, 1)
        return int(clock[1] or 0) * 86400 + sum(f * s for f, s in zip(fields, scales, strict=False))
    terms = _TERM.findall(text)
    if not terms or _TERM.sub("", text) or any(unit not in _SECONDS_PER for _, unit in terms):
        raise ValueError(f"{text!r} is not a duration; write it like 90m, 24h or 1-00:00:00")
    return math.ceil(sum(Fraction(number) * _SECONDS_PER[unit] for number, unit in terms))


def parse_minutes(text: str) -> int:
    return math.ceil(parse_seconds(text) / 60)


def format_mib(mib: float) -> str:
    return f"{round(mib / 1024, 1):g} GB" if mib >= 1024 else f"{mib:.0f} MB"


def exact_size(mib: int) -> str:
    """For files and resources. A size that was rounded up would rule out the card it stands for."""
    return f"{mib // 1024}GB" if mib % 1024 == 0 else f"{mib}MB"


def format_seconds(seconds: float) -> str:
    """The two largest units, such as '2 d 3 h' or '45 s'."""
    rest = round(seconds)
    parts: list[tuple[int, str]] = []
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count} {unit}" for count, unit in parts[:2] if count) or "0 s"


def format_minutes(minutes: float) -> str:
    return format_seconds(minutes * 60)


def count_of(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
