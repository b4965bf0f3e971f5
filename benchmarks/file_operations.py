"""Count the file operations that a shared file system would get from a job and from Snakemake.

strace records each system call that takes a path. It counts if that path is in the working
directory, in the Python installation or in gpuhpc's package.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import LAB, Workflow

from snakemake_executor_plugin_gpuhpc.cli.output import print_table
from snakemake_executor_plugin_gpuhpc.sandbox import Sandbox, layout_of
from snakemake_executor_plugin_gpuhpc.site.load import load_site

STRACE = ["strace", "-f", "--seccomp-bpf", "-ttt", "-s200", "-e", "trace=%file", "-o"]
CALL = re.compile(r'\d+ +([\d.]+) (\w+)\([^"]*"([^"]+)"')
INSTALLATION = (
    "import sys, snakemake_executor_plugin_gpuhpc as p\n"
    "print(sys.prefix, sys.base_prefix, p.__path__[0].rpartition('/')[0], sep='\\n')"
)
# The first job lets Python write its compiled files, which only the first job of all would do.
SNAKEFILE = """
    rule train:
        input: "data/prepared"
        output: "results/model"
        log: "logs/train.log"
        resources: gpu=1, slurm_partition="requeue"
        shell: "echo saved | tee {log} > $GPUHPC_CHECKPOINT_DIR/step; touch started; sleep 1d"
    rule prepare:
        output: touch("data/prepared")
        resources: gpu=1, slurm_partition="requeue"
        shell: "sleep 1"
"""


def calls_in(trace: Path, shared: tuple[str, ...]) -> list[tuple[float, str, str]]:
    """Return the time, name and path of each call. A relative path is in the working directory."""
    calls = filter(None, map(CALL.match, trace.read_text().splitlines()))
    return [
        (float(when), name, path)
        for when, name, path in (call.groups() for call in calls)
        if name != "getcwd" and (not path.startswith("/") or f"{path}/".startswith(shared))
    ]


def measure(python: Path, folder: Path, settle: int, window: int) -> dict[str, list[tuple]]:
    installation = subprocess.check_output([python, "-P", "-c", INSTALLATION], text=True)
    traced_python, site = folder / "python", folder / "site.yaml"
    traced_python.write_text(
        f'#!/bin/bash\nexec {" ".join(STRACE)} {folder}/$SLURM_JOB_ID.trace {python} "$@"\n'
    )
    traced_python.chmod(0o755)
    nodes = f"{{a100: {{python: {traced_python}}}, t4: {{python: {traced_python}}}}}"
    site.write_text(f"format: 1\nextends: {LAB}\nnodes: {nodes}\n")
    snakemake = [*STRACE, str(folder / "login.trace"), str(python), "-P", "-m", "snakemake"]
    with Sandbox(layout_of(load_site(LAB))) as cluster:
        workflow = Workflow(folder, cluster, site, snakemake)
        workflow.write(SNAKEFILE)
        for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
            workflow.environment.pop(name, None)
        run = workflow.start(poll=None, PATH=f"{python.parent}:{cluster.environment['PATH']}")
        job = folder / f"{run.job_id('train')}.trace"
        run.wait_for(lambda: workflow.has("started"), "the job's start")
        time.sleep(settle + window)
        end = time.time()
        shared = tuple(f"{path}/" for path in (workflow.folder, *installation.splitlines()))
        node, login = calls_in(job, shared), calls_in(folder / "login.trace", shared)
        began = float(re.search(r"([\d.]+) execve\(.*echo saved", job.read_text())[1])
        run.ctrl_c()
        run.process.wait()
    return {
        "start": [call for call in node if call[0] < began],
        "first seconds": [call for call in node if call[0] < began + 10],
        "idle node": [call for call in node if end - window <= call[0] < end],
        "idle login": [call for call in login if end - window <= call[0] < end],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", type=Path, default=sys.executable, help="of another checkout")
    parser.add_argument("--settle", type=int, default=240, help="seconds until a job is idle")
    parser.add_argument("--window", type=int, default=120, help="seconds that stand for an hour")
    parser.add_argument("--list", action="store_true", help="print every call too")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        calls = measure(args.python.absolute(), Path(folder), args.settle, args.window)
    for part in calls if args.list else ():
        print("\n".join(f"{part}: {name} {path}" for _, name, path in calls[part]))
    hourly = 3600 / args.window
    rows = [
        ("A direct job, until its program starts", len(calls["start"])),
        ("The same, and the next 10 seconds", len(calls["first seconds"])),
        ("An idle hour on the node", round(len(calls["idle node"]) * hourly)),
        ("An idle hour on the login node", round(len(calls["idle login"]) * hourly)),
    ]
    print_table(("WHAT", "FILE OPERATIONS"), rows)


if __name__ == "__main__":
    main()
