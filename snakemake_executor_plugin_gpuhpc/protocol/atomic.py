"""Write a file so that a reader, also on another host, sees all of it or none."""

import os
from collections.abc import Mapping
from pathlib import Path

from ..debug import ignoring


def write_atomically(files: Mapping[Path, str | bytes], mode: int = 0o666) -> None:
    """Write all files before replacing any. A full disk or a second writer then damages none."""
    drafts = {path: path.with_name(f".{os.urandom(6).hex()}.draft") for path in files}
    try:
        for path, content in files.items():
            with open(os.open(drafts[path], os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
        for path in files:
            drafts[path].replace(path)
    except BaseException:
        for draft in drafts.values():
            with ignoring(OSError):
                draft.unlink()
        raise
