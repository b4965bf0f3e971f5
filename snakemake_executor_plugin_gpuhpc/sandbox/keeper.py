"""The parent of every process in a sandbox. Run as a script; it needs only the standard library.

Slurm's step daemons and the jobs' own children detach themselves. As a subreaper the keeper
inherits them all, so it can end exactly the sandbox's processes. It does so when asked, and when
its standard input closes, which is how it learns that its owner was killed.
"""

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import socket
import sys
from pathlib import Path
from typing import Any

SOCKET = "keeper.sock"
_PR_SET_CHILD_SUBREAPER = 36
_REAP_SECONDS = 1.0


class Keeper:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.running: dict[str, int] = {}
        self.exit_codes: dict[str, int] = {}
        self.lifeline = [sys.stdin]

    def serve(self) -> None:
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(str(self.directory / SOCKET))
            server.listen()
            print("ready", flush=True)
            while (self.directory / SOCKET).exists():
                watched: list[Any] = [server, *self.lifeline]
                readable, _, _ = select.select(watched, [], [], _REAP_SECONDS)
                self.reap()
                if sys.stdin in readable:
                    return
                if readable:
                    with contextlib.suppress(OSError, ValueError), server.accept()[0] as client:
                        request = json.loads(client.makefile().readline())
                        client.sendall(json.dumps(self.answer(request)).encode())
                        if request["do"] == "quit":
                            return

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        name = request.get("name", "")
        if request["do"] == "start" and name not in self.running:
            self.start(name, request["argv"], request["environment"])
        elif request["do"] == "signal" and name in self.running:
            os.kill(self.running[name], request["signal"])
        elif request["do"] == "detach":
            self.lifeline = []
        elif request["do"] == "quit":
            self.clear()
        return {
            "running": self.running,
            "exit_codes": self.exit_codes,
            "detached": not self.lifeline,
        }

    def start(self, name: str, argv: list[str], environment: dict[str, str]) -> None:
        log = self.directory / "log" / f"{name}.log"
        self.exit_codes.pop(name, None)
        self.running[name] = os.posix_spawn(
            argv[0],
            argv,
            environment,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ],
            # Jobs would inherit what Python or the owner's shell ignores or blocks.
            setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
            setsigmask=(),
        )

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for name in [name for name, pid in self.running.items() if pid == ended[0]]:
                    del self.running[name]
                    self.exit_codes[name] = os.waitstatus_to_exitcode(ended[1])

    def clear(self) -> None:
        """A child's id is ours until we reap it, so this can hit no stranger."""
        while killed := [pid for pid in _children() if _kill(pid)]:
            for pid in killed:
                os.waitpid(pid, 0)
        shutil.rmtree(self.directory, ignore_errors=True)


def _children() -> list[int]:
    children = []
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            after_name = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2]
            if int(after_name.split()[1]) == os.getpid():
                children.append(int(pid))
    return children


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except PermissionError:  # a job ran something as another user
        return False
    return True


def main(directory: Path) -> None:
    if os.fork():  # so that no owner has to reap a keeper that outlives it
        os._exit(0)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    keeper = Keeper(directory)
    try:
        keeper.serve()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        keeper.clear()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
