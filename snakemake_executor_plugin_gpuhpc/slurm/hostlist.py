"""Slurm's short form for lists of nodes, in both directions."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

_NAME = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")


def expand_names(names: str) -> list[str]:
    """`a[01-02],b` as `a01`, `a02` and `b`."""
    expanded: list[str] = []
    for name in _NAME.findall(names):
        match = re.fullmatch(r"([^\[]*)\[([^\]]*)\](.*)", name)
        if match is None:
            expanded.append(name)
            continue
        head, spans, tail = match.groups()
        for span in spans.split(","):
            first, _, last = span.partition("-")
            for number in range(int(first), int(last or first) + 1):
                expanded += expand_names(f"{head}{number:0{len(first)}}{tail}")
    return expanded


def is_among(host: str, lists: Iterable[str]) -> bool:
    """Without expanding them, since a user's ranges may be of any size."""
    for name in _NAME.findall(",".join(lists)):
        parts = re.split(r"\[([^\]]*)\]", name)
        match = re.fullmatch(r"(\d+)".join(map(re.escape, parts[::2])), host)
        if match and all(map(_is_in_spans, match.groups(), parts[1::2])):
            return True
    return False


def _is_in_spans(number: str, spans: str) -> bool:
    ranges = re.findall(r"(\d{1,18})(?:-(\d{1,18}))?", spans)
    return any(int(first) <= int(number) <= int(last or first) for first, last in ranges)


def host_ranges(hosts: Iterable[str]) -> Iterator[str]:
    """g01, g02 and g03 as g[01-03]."""
    split = ((host.rstrip("0123456789"), host) for host in hosts)
    ordered = sorted((stem, len(host), host[len(stem) :]) for stem, host in split)
    for (stem, *_), run in groupby(
        enumerate(ordered), key=lambda item: (*item[1][:2], int(item[1][2] or 0) - item[0])
    ):
        numbers = [number for _, (_, _, number) in run]
        yield f"{stem}[{numbers[0]}-{numbers[-1]}]" if numbers[1:] else stem + numbers[0]
