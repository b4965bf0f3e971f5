"""Keep text from a job or from Slurm from controlling the terminal."""

import re

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# These also match the marks that reverse the direction of text, and undecoded bytes like controls.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\udc80-\udc9f]")


def plain_text(text: str) -> str:
    """Drop colours, and escape every control character but the tab and the newline."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], _COLOUR.sub("", text))
