"""Make files that only their owner can read: all that hold commands, settings or a job's output.

Their folders stay open, so that a second user can run the same workflow. A umask would not do:
the user's program inherits it, and a folder's default ACL overrides it.
"""

import os
from pathlib import Path

from ..debug import ignoring

_MODE = 0o600


def private(path: str | Path) -> Path:
    """Create the file if it is missing, close it to other users, and return its path."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, _MODE)
    try:
        with ignoring(OSError):  # some file systems have no modes
            os.fchmod(descriptor, _MODE)
    finally:
        os.close(descriptor)
    return Path(path)
