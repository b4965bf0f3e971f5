"""A sandbox with NFS and cgroups. It starts only in the guest that scripts/in-guest boots."""

import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

from harness import LAB, REPO

from snakemake_executor_plugin_gpuhpc.sandbox import Sandbox, layout_of
from snakemake_executor_plugin_gpuhpc.site.load import load_site

SITE = LAB.with_name("guest.yaml")
TOOLS = REPO / "tests" / "guest" / "bin"
SHARED, ON_THE_SERVER = Path("/shared"), Path("/export")
WITHOUT_LOCKS = Path("/without-locks")  # the same export, with locks that no other client sees
_HARDWARE = "CPUs=8 Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=2048"
_SETTINGS = {
    "ProctrackType": "proctrack/cgroup",
    "TaskPlugin": "task/cgroup,task/affinity",
    "JobAcctGatherType": "jobacct_gather/cgroup",
    "PrologFlags": "Contain",
    "DefMemPerCPU": "200",
    "KillWait": "60",
    "MessageTimeout": "60",
}


def on_client(name):
    """Return the start of a command line that runs with another NFS client's caches."""
    return [str(TOOLS / "on-client"), name]


@contextmanager
def guest_cluster():
    """Start the sandbox. This process becomes the NFS client "login", and each node another."""
    assert os.path.ismount(ON_THE_SERVER), "run this with scripts/in-guest --nfs"
    subprocess.run([*on_client("login"), "true"], check=True)
    subprocess.run(["mount", "--bind", "/run/clients/login", SHARED], check=True)
    WITHOUT_LOCKS.mkdir()
    options = "vers=3,nolock,addr=127.0.0.1,proto=tcp,mountproto=tcp"
    source = f"127.0.0.1:{ON_THE_SERVER}"
    subprocess.run(["mount", "-i", "-t", "nfs", "-o", options, source, WITHOUT_LOCKS], check=True)
    layout = layout_of(load_site(SITE))
    nodes = tuple(re.sub(r"CPUs=.*RealMemory=\d+", _HARDWARE, line) for line in layout.nodes)
    sandbox = Sandbox(replace(layout, nodes=nodes, settings=layout.settings | _SETTINGS))
    with mock.patch.dict(os.environ, PATH=f"{TOOLS}:{os.environ['PATH']}"), sandbox:
        yield sandbox
