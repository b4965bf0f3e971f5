"""Start Python programs by forking a process that has imported Snakemake's libraries.

Those imports take more than half of the CPU time of a short run of Snakemake. Snakemake itself and
gpuhpc are imported anew by each program, in its own folder and with its own variables.
"""

import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

_LIBRARIES = (
    *("asyncio", "configargparse", "docutils.parsers.rst.directives.images", "humanfriendly"),
    *("jinja2", "numpy", "psutil", "pulp", "pydantic", "requests", "smart_open", "sqlmodel"),
    *("tabulate", "tenacity", "yaml", "yte"),
)
_READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "TZ")


def _read_at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


class ForkServer:
    """The server ends with the process that started it."""

    def __init__(self):
        self._variables = _read_at_start(os.environ)
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def suits(self, environment):
        """Tell whether a new Python with these variables would start as the server did."""
        return _read_at_start(environment) == self._variables

    def start(self, code, arguments, cwd, environment, output):
        """Do what `python -P -c CODE ARGUMENTS &> OUTPUT` does, in a session of its own."""
        ours, theirs = Pipe()
        with theirs:
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
        os.umask(umask := os.umask(0o077))
        ours.send((code, [*map(os.fspath, arguments)], cwd, umask, environment, output))
        return ForkedProcess(ours)


class ForkedProcess:
    """What the tests use of a `subprocess.Popen`."""

    def __init__(self, connection):
        self._connection = connection
        self.pid = connection.recv()
        self.returncode = None

    def poll(self):
        return self.wait() if self._connection.closed or self._connection.poll() else None

    def wait(self):
        if not self._connection.closed:
            with self._connection:
                self.returncode = self._connection.recv()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _serve():
    """Return a connection in each process that is forked for a request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=sys.stdin.fileno()) as control:
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            connection = Connection(*descriptors)
            if os.fork() == 0:
                control.detach()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return connection
            connection.close()
    os._exit(0)


def _become_program(connection):
    """Return the code to run in a new child. This process stays to report its exit code."""
    code, arguments, cwd, umask, environment, output = connection.recv()
    if child := os.fork():
        status = os.waitpid(child, 0)[1]
        with suppress(BrokenPipeError):
            connection.send(os.waitstatus_to_exitcode(status))
        os._exit(0)
    os.setsid()
    os.chdir(cwd)
    os.umask(umask)
    with open(os.devnull) as nothing, open(output, "wb") as stream:
        for number, file in enumerate((nothing, stream, stream)):
            os.dup2(file.fileno(), number)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["-c", *arguments]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with connection:
        connection.send(os.getpid())
    return code


if __name__ == "__main__":
    gc.disable()
    for library in _LIBRARIES:
        with suppress(ImportError):  # each version of Snakemake has its own
            importlib.import_module(library)
    gc.freeze()
    exec(_become_program(_serve()), {})
