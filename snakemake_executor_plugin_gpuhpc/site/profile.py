"""Find, read and write Snakemake profiles."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ..errors import SiteError
from .document import read_document
from .load import SITE_FILE, find_site, profiles_dir, shipped_sites

CONFIG_FILE = "config.yaml"
_CONFIG_NAME = re.compile(r"(?:profile|config)(?:\.v(\d+)\+)?\.yaml")


@dataclass(frozen=True)
class Profile:
    config: Path
    for_snakemake: str  # the value of its --profile
    site: Path | None
    account: str | None
    gpu_account: str | None
    qos: str | None
    reservation: str | None
    exclude: str | None
    default_resources: tuple[str, ...]  # NAME=VALUE


def user_profiles_dir() -> Path:
    """Return the folder in which `snakemake --profile NAME` looks."""
    usual = "Library/Application Support" if sys.platform == "darwin" else ".config"
    return Path(os.environ.get("XDG_CONFIG_HOME", "").strip() or Path.home() / usual) / "snakemake"


def read_profile(name_or_path: str) -> Profile:
    """Read gpuhpc's settings from a profile. A site file counts as a profile with only a site."""
    config = _find_config(name_or_path)
    if not _CONFIG_NAME.fullmatch(config.name) and "format" in read_document(config, []).mapping:
        entries, for_snakemake = {"gpuhpc-site": str(config)}, "none"
    else:
        is_named_file = Path(name_or_path).is_file() and config.name != CONFIG_FILE
        entries = _parse_config(config)
        for_snakemake = os.path.abspath(config if is_named_file else config.parent)

    def setting(name: str) -> str | None:
        key = f"gpuhpc-{name.replace('_', '-')}"
        if isinstance(entries.get(key), list):
            raise SiteError(f"{config}: {key}: must be one value")
        # As in Snakemake, the environment wins over the profile.
        return os.environ.get(f"SNAKEMAKE_GPUHPC_{name.upper()}") or entries.get(key)

    flags = ("account", "gpu_account", "qos", "reservation", "exclude")
    defaults = entries.get("default-resources", ())
    return Profile(
        config,
        for_snakemake,
        find_site(site) if (site := setting("site")) else None,
        **{flag: setting(flag) for flag in flags},
        default_resources=(defaults,) if isinstance(defaults, str) else tuple(map(str, defaults)),
    )


def _parse_config(config: Path) -> dict[str, Any]:
    """Parse a profile with Snakemake's own parser, so that the values are those of a run."""
    from snakemake.profiles import ProfileConfigFileParser  # slow, and only `doctor` needs it

    try:
        with config.open() as stream:
            return dict(ProfileConfigFileParser().parse(stream))
    except Exception as error:  # a profile may be a template that runs Python
        raise SiteError(f"{config}: Snakemake cannot read this profile. {error}") from None


def _find_config(name_or_path: str) -> Path:
    """Find a profile's file. Of config.yaml and config.v8+.yaml, take the later version."""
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
        f"no profile {name_or_path!r}: there is no such folder with a {CONFIG_FILE}, here or in "
        f"{user_profiles_dir()}. gpuhpc init writes one."
    )


def shipped_defaults() -> dict[str, object]:
    """Return the shipped profiles' settings for Snakemake that have a value."""
    entries = yaml.safe_load(config_text(None, None, None))
    ours = ("executor", "rerun-incomplete", "gpuhpc-site")
    return {flag: value for flag, value in entries.items() if flag not in ours}


def config_text(shipped: str | None, account: str | None, gpu_account: str | None) -> str:
    """Return a config.yaml with these accounts. Every shipped site has the same one."""
    text = (profiles_dir() / (shipped or shipped_sites()[0]) / CONFIG_FILE).read_text()
    lines = text.splitlines()
    for key, value in (("gpuhpc-account", account), ("gpuhpc-gpu-account", gpu_account)):
        if value:
            found = (n for n, line in enumerate(lines) if line.lstrip("# ").startswith(f"{key}:"))
            at = next(found, len(lines))
            lines[at : at + 1] = [f"{key}: {yaml_text(value)}"]
    return "\n".join(lines) + "\n"


def yaml_text(value: object) -> str:
    """Write a value as YAML on one line."""
    text = yaml.safe_dump([value], default_flow_style=True, width=10**6, sort_keys=False)
    return text.strip()[1:-1]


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
    """Write all files before replacing any, so that a full disk leaves the old profile intact."""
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
