"""Tell from a script's text which of the workflow's config values it reads."""

import re
from collections.abc import Mapping
from typing import Any

_NOT_CODE = re.compile(r"""(?m)^\s*#.*|\s#[^"'\n]*$|^\s*(from\s+snakemake\S*\s+)?import\s.*""")
_USE = re.compile(r"\bsnakemake(?:[.@_](\w+))?")
# As in ["key"], [["key"]] and .get("key"), and $key in R, and [key] in Bash.
_KEY = re.compile(r"""(?:\[+|\.get\()\s*["']([^"']+)["']\s*(?:\]+|(?=[,)]))|\$(\w+)""")
_KEY_IN_BASH = re.compile(r"\[(\w+)\]()")


def values_read_by(script: str, config: Mapping[str, Any]) -> list[object]:
    """Return the values that the script names by key. Any other use counts as reading them all."""
    text, values = _NOT_CODE.sub("", script), []
    for use in _USE.finditer(text):
        if use[1] in ("config", None):
            value: object = config
            position, pattern = use.end(), _KEY_IN_BASH if "_" in use[0] else _KEY
            while use[1] and isinstance(value, Mapping) and (key := pattern.match(text, position)):
                value, position = value.get(key[1] or key[2]), key.end()
            values.append(value)
    return values
