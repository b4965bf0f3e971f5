"""Find a site file, follow what it extends, and validate it with every problem at once."""

import difflib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args, get_origin

from pydantic import BaseModel, ValidationError

from ..errors import SiteError
from .catalogue import identify
from .document import Entry, Problem, plain, read_document, repeated
from .model import FORMAT, Site

SITE_FILE = "site.yaml"
Location = Sequence[str | int]
_NAMED_SECTIONS = ("nodes", "routes", "cpu_routes")
_MAKES_IT_NEW = {
    *("partition", "qos", "qos_by_time", "account", "cluster", "nodes"),
    *("model", "gres_type", "features", "hosts"),
}
_PLAINER = {
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of names to values",
    "tuple_type": "must be a list, such as [a, b]",
    "string_type": "must be one value, not a list or a mapping",
    "int_parsing": "must be a whole number",
    "bool_parsing": "must be true or false",
    "missing": "is required",
}


def profiles_dir() -> Path:
    """The wheel carries the profiles inside the package; a checkout has them beside it."""
    package = Path(__file__).resolve().parent.parent
    return package / "profiles" if (package / "profiles").is_dir() else package.parent / "profiles"


def shipped_sites() -> list[str]:
    return sorted(path.parent.name for path in profiles_dir().glob(f"*/{SITE_FILE}"))


def find_site(name_or_path: str | Path, base: Path = Path()) -> Path:
    """A site file, a profile folder that holds one, or a shipped site's name."""
    path = base / os.path.expanduser(name_or_path)
    for candidate in (path, path / SITE_FILE):
        if os.path.isfile(candidate):
            return candidate
    shipped = shipped_sites()
    if (name := str(name_or_path).lower()) in shipped:
        return profiles_dir() / name / SITE_FILE
    raise SiteError(
        f"no site {str(name_or_path)!r}{_did_you_mean(name, shipped)}: it is not a file (looked "
        f"next to the profile and in {base.absolute()}) or a shipped site ({', '.join(shipped)})."
    )


def load_site(name_or_path: str | Path) -> Site:
    problems: list[Problem] = []
    root = _read_with_bases(find_site(name_or_path), (), problems)
    root = _with_empty_sections(root)
    problems += [_problem(root, *fault) for fault in _broken_references(plain(root))]
    try:
        site = Site.model_validate(plain(root))
    except ValidationError as error:
        for detail in error.errors():
            message = _PLAINER.get(detail["type"], detail["msg"].removeprefix("Value error, "))
            problems.append(_problem(root, detail["loc"], message.removeprefix("Input ")))
    if problems:
        raise SiteError("\n".join(map(str, sorted(set(problems)))))
    return site


def _read_with_bases(path: Path, chain: tuple[Path, ...], problems: list[Problem]) -> Entry:
    root = _tidy(read_document(path, problems), Site, (), problems)
    assert isinstance(root.value, dict)
    _check_format(root, root.value.get("format"), problems)
    extends = root.value.get("extends")
    if extends is None or not isinstance(extends.value, str):
        return root
    chain = (*chain, path.resolve())
    # A shipped name wins here, so that a profile folder may be named after the site it extends.
    is_shipped = extends.value.lower() in shipped_sites()
    try:
        base = find_site(
            extends.value.lower() if is_shipped else extends.value,
            profiles_dir() if is_shipped else path.parent,
        )
    except SiteError as error:
        raise SiteError(f"{path}:{extends.line}: extends: {error}") from None
    if base.resolve() in chain:
        loop = " -> ".join(map(str, (*chain, base.resolve())))
        raise SiteError(f"{path}:{extends.line}: extends: goes round in a loop: {loop}")
    inherited = _read_with_bases(base, chain, problems)
    problems += _mistyped_names(inherited, root)
    return _kept_apart(_overlay(inherited, root), inherited, root)


def _section(entry: Entry, key: str) -> dict[str, Entry]:
    found = entry.value.get(key) if isinstance(entry.value, dict) else None
    return found.value if found and isinstance(found.value, dict) else {}


def _mistyped_names(base: Entry, own: Entry) -> Iterator[Problem]:
    """A slip in an inherited name would add an entry, and leave the meant one as it was."""
    for kind in _NAMED_SECTIONS:
        inherited = _section(base, kind)
        for name, entry in _section(own, kind).items():
            keys = entry.value.keys() if isinstance(entry.value, dict) else set()
            could_be_new = keys & _MAKES_IT_NEW or (kind == "nodes" and identify(name).card)
            is_suspect = name.lower() in map(str.lower, inherited) or not could_be_new
            if name not in inherited and is_suspect and (hint := _did_you_mean(name, inherited)):
                message = f"is not in the site that this extends{hint}"
                yield Problem(entry.file, entry.line, f"{kind}.{name}", message)


def _kept_apart(merged: Entry, base: Entry, own: Entry) -> Entry:
    """A new node class that a new route names is not behind the base's routes to 'all' nodes."""
    own_routes = _mapping(plain(own), "routes").values()
    claimed = {name for route in own_routes for name in _classes_named(route, "nodes")}
    private = claimed - _section(base, "nodes").keys()
    shared = [
        Entry(name, own.file, own.line) for name in _section(merged, "nodes") if name not in private
    ]
    routes = _section(merged, "routes")
    for name in _section(base, "routes").keys() & routes.keys() if private else ():
        keys = routes[name].value or {}
        if isinstance(keys, dict) and "nodes" not in keys:
            routes[name] = replace(
                routes[name], value={**keys, "nodes": replace(own, value=shared)}
            )
    return merged


def _check_format(root: Entry, version: Entry | None, problems: list[Problem]) -> None:
    if version is None or version.value is None:
        problems.append(Problem(root.file, 1, "format", "is required"))
    elif (text := str(version.value).removesuffix(".0")).isdecimal() and float(text) > FORMAT:
        raise SiteError(
            f"{root.file}:{version.line}: format: {text} is newer than this gpuhpc reads "
            f"({FORMAT}). Upgrade gpuhpc."
        )
    elif text != str(FORMAT):
        problems.append(Problem(root.file, version.line, "format", f"must be {FORMAT}"))


def _overlay(base: Entry, own: Entry) -> Entry:
    """Mappings merge by key and anything else is replaced. New keys lead: own routes come first."""
    if not (isinstance(base.value, dict) and isinstance(own.value, dict)):
        return own
    merged = {key: item for key, item in own.value.items() if key not in base.value}
    for key, item in base.value.items():
        if key not in own.value or (own.value[key].is_blank and own.value[key].value is None):
            merged[key] = item
        elif own.value[key].value is not None:  # null takes the base's key out
            merged[key] = _overlay(item, own.value[key])
    return replace(own, value=merged)


def _with_empty_sections(root: Entry) -> Entry:
    """A node class or route that is only a name, as in `a100:`, has every default."""
    assert isinstance(root.value, dict)
    keys = dict(root.value)
    for key in _NAMED_SECTIONS:
        if key in keys and isinstance(named := keys[key].value, dict):
            filled = {n: replace(e, value={}) if e.value is None else e for n, e in named.items()}
            keys[key] = replace(keys[key], value=filled)
    return replace(root, value=keys)


def _section_in(annotation: object) -> type[BaseModel] | None:
    candidates = (annotation, *get_args(annotation))
    return next((c for c in candidates if isinstance(c, type) and issubclass(c, BaseModel)), None)


def _tidy(entry: Entry, annotation: object, at: tuple[str, ...], problems: list[Problem]) -> Entry:
    """Bring keys to the model's spelling, and take out and report those that it lacks."""
    section = _section_in(annotation)
    if section is None or not isinstance(entry.value, dict):
        return entry
    if get_origin(annotation) is dict:
        named = entry.value.items()
        return replace(entry, value={n: _tidy(e, section, (*at, n), problems) for n, e in named})
    tidied: dict[str, Entry] = {}
    for written, item in entry.value.items():
        key = written.strip().lower().replace("-", "_").replace(" ", "_")
        if key in tidied:
            problems.append(repeated(written, tidied[key], item))
        elif field := section.model_fields.get(key):
            tidied[key] = _tidy(item, field.annotation, (*at, key), problems)
        else:
            known = section.model_fields
            hint = _did_you_mean(key, known) or f"; the keys here are {', '.join(known)}"
            where = ".".join((*at, written))
            problems.append(Problem(item.file, item.line, where, f"unknown key{hint}"))
    return replace(entry, value=tidied)


def _broken_references(data: object) -> Iterator[tuple[Location, str]]:
    """Checked on the raw data, so that these are reported along with every other fault."""
    classes = _mapping(data, "nodes")
    for kind in ("routes", "cpu_routes"):
        for name, route in _mapping(data, kind).items():
            if not isinstance(route, dict):
                continue
            if "qos" in route and "qos_by_time" in route:
                yield (kind, name, "qos"), "cannot stand beside qos_by_time; keep one"
            for key in ("nodes", "min_gpus_per_node"):
                for node in _classes_named(route, key):
                    if node not in classes:
                        hint = _did_you_mean(node, classes) or f"; there are {', '.join(classes)}"
                        yield (kind, name, key), f"no node class {node!r}{hint}"


def _classes_named(route: object, key: str) -> list[str]:
    named = route.get(key, []) if isinstance(route, dict) else []
    names = map(str.strip, named.split(",")) if isinstance(named, str) else named
    return [name for name in names if isinstance(name, str)]


def _mapping(data: object, key: str) -> dict[str, object]:
    value = data.get(key) if isinstance(data, dict) else None
    return value if isinstance(value, dict) else {}


def _problem(root: Entry, location: Location, message: str) -> Problem:
    entry = root
    for step in location:
        if isinstance(entry.value, dict) and isinstance(step, str):
            entry = entry.value.get(step, entry)
        elif isinstance(entry.value, list) and isinstance(step, int):
            entry = entry.value[step]
    key = ".".join(step for step in location if isinstance(step, str) and step != "[key]")
    return Problem(entry.file, entry.line, key, message)


def _did_you_mean(word: str, known: Iterable[str]) -> str:
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" (did you mean {by_lower_case[nearest[0]]!r}?)" if nearest else ""
