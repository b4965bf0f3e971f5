"""Write a file so that a reader, also on another host, sees all of it or none."""

import os
from pathlib import Path

from ..debug import ignoring


def write_atomically(path: Path, content: str | bytes, mode: int = 0o666) -> None:
    """Replace the file. A full disk, a kill or a second writer never leaves a part of it."""
    draft = path.with_name(f".{os.urandom(6).hex()}.draft")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    except BaseException:
        with ignoring(OSError):
            draft.unlink()
        raise
