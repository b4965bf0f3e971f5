"""Compare two versions of a job by Snakemake's rerun triggers."""

from collections.abc import Collection, Mapping
from typing import Any

NEWEST_INPUT = "newest_input"
_WHAT_CHANGED = {  # by Snakemake's rerun trigger
    "code": "its code has changed",
    "params": "its params have changed",
    "input": "its list of inputs has changed",
    "mtime": "an input has been updated",
    "software-env": "its software environment has changed",
}
TRIGGERS = tuple(_WHAT_CHANGED)
CONFIG = "config"  # the config values that the job reads outside its params and its command
# A digest for each rerun trigger and for CONFIG, and the modification time of the newest input.
Version = Mapping[str, Any]


def changes(stored: Version, version: Version, triggers: Collection[str]) -> list[str]:
    """Return a phrase for each of these triggers that sees a change."""
    if NEWEST_INPUT not in stored or NEWEST_INPUT not in version:  # from the first release
        return ["its code, params or inputs have changed"]
    changed = {name for name in _WHAT_CHANGED if stored.get(name) != version.get(name)}
    # A changed list of inputs counts as an update only if it has a file newer than all old ones.
    if "input" in changed and version[NEWEST_INPUT] <= stored[NEWEST_INPUT]:
        changed.discard("mtime")
    found = [text for name, text in _WHAT_CHANGED.items() if name in changed and name in triggers]
    if "params" in triggers and not found and _differ(stored, version, CONFIG):
        found.append("a config value that it reads has changed")
    return found


def _differ(stored: Version, version: Version, key: str) -> bool:
    """Compare a value that the versions of an earlier release lack."""
    return key in stored and key in version and stored[key] != version[key]
