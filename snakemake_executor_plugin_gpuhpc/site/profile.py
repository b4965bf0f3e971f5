"""A Snakemake profile folder: find one, read what it tells gpuhpc, and write one."""

import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from ..errors import SiteError
from .document import Problem, plain, read_document
from .load import SITE_FILE, find_site, profiles_dir, shipped_sites

CONFIG_FILE = "config.yaml"
_CONFIG_NAME = re.compile(r"(?:profile|config)(?:\.v(\d+)\+)?\.yaml")
_PLAIN_TEXT = re.compile(r"\w(?:[\w ./@+-]*[\w.+-])?")


@dataclass(frozen=True)
class Profile:
    config: Path
    site: Path
    account: str | None
    gpu_account: str | None
    qos: str | None
    reservation: str | None
    exclude: str | None
    default_resources: tuple[str, ...]  # NAME=VALUE


def user_profiles_dir() -> Path:
    """Where `snakemake --profile NAME` looks."""
    usual = "Library/Application Support" if sys.platform == "darwin" else ".config"
    return Path(os.environ.get("XDG_CONFIG_HOME", "").strip() or Path.home() / usual) / "snakemake"


def read_profile(name_or_path: str) -> Profile:
    """As in Snakemake, a SNAKEMAKE_GPUHPC_* variable wins over the profile's own line."""
    config = _find_config(name_or_path)
    problems: list[Problem] = []
    try:
        entries = read_document(config, problems).value
    except SiteError as error:
        # The reader speaks of site files.
        message = re.sub(r"a site file is .*", "a profile is a YAML mapping", str(error))
        raise SiteError(message) from None
    assert isinstance(entries, dict)

    def setting(key: str) -> str | None:
        entry = entries.get(key)
        if entry and isinstance(entry.value, list | dict):
            raise SiteError(f"{config}:{entry.line}: {key}: must be one value")
        written = os.path.expandvars(str(entry.value or "")) if entry else None
        return os.environ.get(f"SNAKEMAKE_{key.upper().replace('-', '_')}") or written or None

    site = config.name if "format" in entries else setting("gpuhpc-site")  # a site file will do
    if not site:
        raise SiteError(f"{config}: names no site. Add the line: gpuhpc-site: {SITE_FILE}")
    base = config.parent if (config.parent / site).exists() else Path()
    flags = ("account", "gpu-account", "qos", "reservation", "exclude")
    defaults = entries.get("default-resources")
    return Profile(
        config,
        find_site(site, base),
        **{flag.replace("-", "_"): setting(f"gpuhpc-{flag}") for flag in flags},
        default_resources=_pairs(plain(defaults) if defaults else None),
    )


def _pairs(written: object) -> tuple[str, ...]:
    if isinstance(written, dict):
        return tuple(f"{name}={value}" for name, value in written.items())
    return tuple(map(str, written if isinstance(written, list) else filter(None, [written])))


def _find_config(name_or_path: str) -> Path:
    given = Path(name_or_path).expanduser()
    if given.is_file():
        return given
    shipped = [profiles_dir() / name_or_path] if name_or_path in shipped_sites() else []
    for folder in (given, user_profiles_dir() / name_or_path, *shipped):
        versions = {
            path: int(match[1] or 0)
            for path in sorted(folder.glob("*.yaml"))
            if (match := _CONFIG_NAME.fullmatch(path.name))
        }
        if versions:
            return max(versions, key=versions.__getitem__)
    raise SiteError(
        f"no profile {name_or_path!r}: no folder of that name, here or in {user_profiles_dir()}, "
        f"holds a {CONFIG_FILE}. gpuhpc init writes one."
    )


def config_text(shipped: str | None, account: str | None, gpu_account: str | None) -> str:
    """A shipped site's config.yaml. They differ only in their site, so any serves a new one."""
    text = (profiles_dir() / (shipped or shipped_sites()[0]) / CONFIG_FILE).read_text()
    lines = text.splitlines()
    for key, value in (("gpuhpc-account", account), ("gpuhpc-gpu-account", gpu_account)):
        if value:
            found = (n for n, line in enumerate(lines) if line.lstrip("# ").startswith(f"{key}:"))
            at = next(found, len(lines))
            lines[at : at + 1] = [f"{key}: {yaml_text(value)}"]
    return "\n".join(lines) + "\n"


def yaml_text(text: str) -> str:
    """Quoted unless every YAML reader takes it as this same text."""
    try:
        is_plain = _PLAIN_TEXT.fullmatch(text) and yaml.safe_load(text) == text
    except ValueError:  # shaped like a date, and is none
        is_plain = False
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def refuse_overwriting(folder: Path, *, force: bool) -> None:
    if folder.resolve().is_relative_to(profiles_dir()):
        raise SiteError(f"{folder} is among the shipped profiles. Choose another folder with --to.")
    if folder.exists() and not folder.is_dir():
        raise SiteError(f"{folder} is a file, and a profile is a folder. Choose one with --to.")
    for path in sorted(folder.glob("*.yaml")):
        if path.name != CONFIG_FILE and _CONFIG_NAME.fullmatch(path.name):
            raise SiteError(
                f"Snakemake would read {path} in place of the new {CONFIG_FILE}; nothing was "
                "written. Move it away, or choose another folder with --to."
            )
    taken = [str(folder / n) for n in (CONFIG_FILE, SITE_FILE) if os.path.lexists(folder / n)]
    if taken and not force:
        raise SiteError(
            f"{' and '.join(taken)} already exist{'' if taken[1:] else 's'}; nothing was written. "
            "Choose another folder with --to, or replace the profile with --force."
        )


def write_profile(folder: Path, files: Mapping[str, str]) -> None:
    """All are drafted before any is replaced, so a full disk leaves the old profile whole."""
    folder.mkdir(parents=True, exist_ok=True)
    drafts = {name: folder / f".{name}.{os.getpid()}" for name in files}
    try:
        for name, draft in drafts.items():
            draft.write_text(files[name], encoding="utf-8")
        for name, draft in drafts.items():
            draft.replace(folder / name)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
