"""Make all of Slurm's programs listen on 127.0.0.1, and on no other address.

Slurm listens either on every interface or on the address of the host's name. Debian's 127.0.1.1
will not do: a step calls srun back at the source of its request, which is 127.0.0.1. Where the name
has another address, the library nss_wrapper tells Slurm's programs that the host is `localhost`.
"""

import ctypes
import shlex
import socket
from collections.abc import Mapping
from pathlib import Path

from ..debug import ignoring
from .programs import SandboxError

ADDRESS = "127.0.0.1"
HOST = "localhost"
_LIBRARY = "libnss_wrapper.so"
VARIABLES = {"LD_PRELOAD": _LIBRARY, "NSS_WRAPPER_HOSTNAME": HOST}
_LISTENING_CLIENTS = ("srun", "salloc")
_CLIENT = """#!/bin/sh
NSS_WRAPPER_HOSTNAME={host} LD_PRELOAD={library}:$LD_PRELOAD exec {program} "$@"
"""
# A task gets its own variables back, and finds those clients even under --export=NONE.
_TASK_PROLOG = """#!/bin/bash
echo unset NSS_WRAPPER_HOSTNAME
own=${{LD_PRELOAD//{library}:}}
[[ $own ]] && echo "export LD_PRELOAD=$own" || echo unset LD_PRELOAD
[[ :$PATH: = *:{clients}:* ]] || echo "export PATH={clients}:$PATH"
"""


def needs_nss_wrapper() -> bool:
    """Tell whether this host needs the library. Raise if it does, and lacks it."""
    with ignoring(OSError):
        if set(socket.gethostbyname_ex(socket.gethostname())[2]) == {ADDRESS}:
            return False
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError:
        raise SandboxError(
            f"this host's name does not resolve to {ADDRESS}, so the sandbox needs nss_wrapper to "
            "keep Slurm off the network.\nOn Debian: sudo apt-get install libnss-wrapper"
        ) from None
    return True


def wrap_clients(directory: Path, programs: Mapping[str, str]) -> dict[str, str]:
    """Write the scripts that preload the library. Return their settings for slurm.conf."""
    clients, prolog = directory / "bin", directory / "task-prolog"
    clients.mkdir(exist_ok=True)
    scripts = {prolog: _TASK_PROLOG.format(library=_LIBRARY, clients=clients)}
    for name in _LISTENING_CLIENTS:
        program = shlex.quote(programs[name])
        scripts[clients / name] = _CLIENT.format(host=HOST, library=_LIBRARY, program=program)
    for path, text in scripts.items():
        path.write_text(text)
        path.chmod(0o700)
    return {"TaskProlog": str(prolog)}
