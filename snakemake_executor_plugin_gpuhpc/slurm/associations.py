"""The accounts that this user may charge."""

import os
import pwd

from .commands import Commands


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return os.environ.get("USER", str(os.getuid()))


def query_accounts(commands: Commands) -> list[str]:
    argv = ["sacctmgr", "-nP", "show", "associations", f"user={user_name()}", "format=account"]
    return sorted({line.strip() for line in commands.output(argv).splitlines()} - {""})
