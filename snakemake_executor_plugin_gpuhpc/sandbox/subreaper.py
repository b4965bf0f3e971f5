"""The parent of every process in a sandbox. This is a script that uses only the standard library.

Slurm's step daemons and the children of jobs detach themselves. A Linux subreaper inherits all such
orphans, so it can end the sandbox's processes and no others. It does that on request, and when its
standard input closes, which means that the process that started the sandbox has died.
"""

import ctypes
import json
import logging
import os
import select
import shutil
import signal
import socket
import sys
from pathlib import Path
from typing import Any

SOCKET = "subreaper.sock"
_PR_SET_CHILD_SUBREAPER = 36
_REAP_SECONDS = 1.0


class Subreaper:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.running: dict[str, int] = {}
        self.exit_codes: dict[str, int] = {}
        self.detached = False

    def serve(self) -> None:
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(str(self.directory / SOCKET))
            server.listen()
            print("ready", flush=True)
            while (self.directory / SOCKET).exists():
                watched: list[Any] = [server] if self.detached else [server, sys.stdin]
                readable, _, _ = select.select(watched, [], [], _REAP_SECONDS)
                self.reap()
                if sys.stdin in readable:
                    return
                if readable:
                    try:
                        with server.accept()[0] as client:
                            request = json.loads(client.makefile().readline())
                            client.sendall(json.dumps(self.handle(request)).encode())
                        if request["do"] == "quit":
                            return
                    except (OSError, ValueError) as error:
                        logging.debug("a request failed: %r", error)

    def handle(self, request: dict[str, Any]) -> dict[str, Any]:
        name = request.get("name", "")
        if request["do"] == "start" and name not in self.running:
            self.start(name, request["argv"], request["environment"])
        elif request["do"] == "signal" and name in self.running:
            os.kill(self.running[name], request["signal"])
        elif request["do"] == "detach":
            self.detached = True
        elif request["do"] == "quit":
            self.clean_up()
        return {"running": self.running, "exit_codes": self.exit_codes, "detached": self.detached}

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
            # Otherwise jobs inherit the signals that Python or the user's shell ignores or blocks.
            setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
            setsigmask=(),
        )

    def reap(self) -> None:
        # waitpid fails if there is no child. While `running` is not empty, there is one.
        while self.running and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            for name in [name for name, pid in self.running.items() if pid == ended[0]]:
                del self.running[name]
                self.exit_codes[name] = os.waitstatus_to_exitcode(ended[1])

    def clean_up(self) -> None:
        """Kill all descendants and remove the folder."""
        # Linux reuses a child's id only after we have reaped it, so this kills no other process.
        while killed := [pid for pid in os.listdir("/proc") if _kill_if_child(pid)]:
            for pid in killed:
                os.waitpid(int(pid), 0)
        self.running.clear()
        shutil.rmtree(self.directory, ignore_errors=True)


def _kill_if_child(pid: str) -> bool:
    if not pid.isdecimal():
        return False
    try:
        after_name = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2]
        if is_child := int(after_name.split()[1]) == os.getpid():
            os.kill(int(pid), signal.SIGKILL)
    except (OSError, IndexError) as error:  # it has ended, or it runs as another user
        logging.debug("skipped process %s: %r", pid, error)
        return False
    return is_child


def main(directory: Path) -> None:
    if os.fork():  # the subreaper may outlive the process that started it, which cannot reap it
        os._exit(0)
    logging.basicConfig(level=logging.DEBUG)  # standard error is log/subreaper.log
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    subreaper = Subreaper(directory)
    try:
        subreaper.serve()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subreaper.clean_up()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
