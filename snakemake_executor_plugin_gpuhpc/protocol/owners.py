"""The owner file of a job's outputs, which names the copy of the job that may write them."""

import hashlib
import os
from pathlib import Path

from ..debug import ignoring
from .task import Member
from .workspace import Workspace

# The file has TOKEN.INDEX.RESTART, and later one of these after it.
HAS_ENDED, IS_WARNED = " has ended", " is warned"


def owner_file(workspace: Workspace, member: Member) -> Path:
    output = min(member.outputs, default=os.path.dirname(member.checkpoint_dir))
    return workspace.owners / hashlib.sha256(os.fsencode(output)).hexdigest()[:16]


def read_owner(file: Path) -> str:
    with ignoring(OSError):
        return file.read_text(errors="replace")
    return ""


def write_owner(file: Path, text: str) -> None:
    with ignoring(OSError):
        file.write_text(text)  # in place: NFS revalidates a known file at each open
