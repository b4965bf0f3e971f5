"""Run the tasks of an `srun` inside the share of the job that has called it.

Slurm cannot be told which of an allocation's cores and GPUs a step is to have. So the step runs
only relays. Each hands its streams and variables to a server in the share, which runs the command.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

from ...debug import ignoring
from ..signals.processes import exit_as
from .share import OF_THE_ALLOCATION

_SECONDS_BETWEEN_LOOKS = 0.1
_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def start_server(path: str, argv: Sequence[str], of_tasks: Sequence[Mapping[str, str]]) -> None:
    """Fork a server that lives as long as this process. The tasks take `of_tasks` in turn."""
    while (nothing := os.open(os.devnull, os.O_RDWR)) < 3:  # MPICH starts srun with no stdin
        pass
    listener, parent = socket.socket(socket.AF_UNIX), os.getpid()
    listener.bind(_short(path))
    listener.listen(socket.SOMAXCONN)
    if os.fork():
        return
    for number in (signal.SIGINT, signal.SIGQUIT):  # which a shell's background command ignores
        signal.signal(number, signal.SIG_DFL)
    for stream in range(3):  # or a reader of srun's output would wait for this process too
        os.dup2(nothing, stream)
    while os.getppid() == parent:
        if select.select([listener], [], [], _SECONDS_BETWEEN_LOOKS)[0]:
            threading.Thread(target=_serve, args=(listener.accept()[0], argv, of_tasks)).start()
    with ignoring(OSError):
        os.unlink(path)
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()
    os._exit(0)


def _serve(
    relay: socket.socket, argv: Sequence[str], of_tasks: Sequence[Mapping[str, str]]
) -> None:
    with relay:
        _, streams, _, _ = socket.recv_fds(relay, 1, 4)
        folder, variables = json.loads(relay.makefile("rb", buffering=0).readline())
        variables = {k: v for k, v in variables.items() if not k.startswith(OF_THE_ALLOCATION)}
        variables |= of_tasks[int(variables["SLURM_LOCALID"]) % len(of_tasks)]
        variables |= {"PMI_FD": str(streams[3])} if streams[3:] else {}
        stdin, stdout, stderr, *pmi = streams
        try:
            process = subprocess.Popen(
                argv,
                cwd=folder,
                env=variables,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=pmi,
                process_group=0,
            )
        except OSError as error:
            os.write(stderr, os.fsencode(f"gpuhpc: {argv[0]} cannot be run: {error.strerror}\n"))
            return
        finally:
            for stream in streams:
                os.close(stream)

        def report_end() -> None:
            with ignoring(OSError):
                relay.sendall(b"%d\n" % process.wait())

        threading.Thread(target=report_end).start()
        with ignoring(OSError):
            while number := relay.recv(1):
                process.send_signal(number[0])
        with ignoring(ProcessLookupError):  # as Slurm does with all that is left of a step
            os.killpg(process.pid, signal.SIGKILL)


def _short(path: str) -> str:
    """Return another name for the path, since that of a socket may have only 107 bytes."""
    folder, name = os.path.split(path)
    return f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{name}"


def main(path: str, checkpoint_signal: str) -> int:
    server = socket.socket(socket.AF_UNIX)
    warnings = (signal.SIGTERM, signal.Signals[f"SIG{checkpoint_signal}"])

    def pass_on(number: int, frame: object) -> None:
        if number not in warnings:  # the job's runner gives those, to the right processes
            server.send(bytes([number]))

    server.connect(_short(path))
    streams = [0, 1, 2, *map(int, filter(None, [os.environ.get("PMI_FD")]))]
    socket.send_fds(server, [b"\0"], streams)
    server.sendall(json.dumps([os.getcwd(), dict(os.environ)]).encode() + b"\n")
    for number in _STOPPING:
        signal.signal(number, pass_on)
    return exit_as(int(server.makefile().readline() or 1))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
