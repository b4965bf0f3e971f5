"""One Snakemake with 1,000 and with 10,000 jobs in the queue of a real Slurm.

The targets for 10,000 jobs: the start-up and check take under 2 s, and gpuhpc adds under 80 MB.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import replace
from pathlib import Path

import psutil
from harness import LAB, REPO, Workflow, wait_for

from snakemake_executor_plugin_gpuhpc.cli.output import print_table
from snakemake_executor_plugin_gpuhpc.sandbox import Sandbox, layout_of
from snakemake_executor_plugin_gpuhpc.site.load import load_site

SNAKEFILE = """
    rule all:
        input: expand("out/{n}", n=range(%d))
    rule step:
        output: "out/{n}"
        resources: gpu=1, runtime=lambda w: 10, slurm_extra="--begin=now+1day"
        shell: "touch {output}"
"""
FLAGS = ["--jobs=20000", "--max-jobs-per-timespan=10000/1s", "--quiet", "rules"]
INSTRUMENTED = [sys.executable, str(REPO / "benchmarks" / "instrumented.py")]
POLLS = 4
IMPORT = """
import time, snakemake_interface_executor_plugins.executors.real  # Snakemake loads it anyway
began = time.perf_counter()
from snakemake_executor_plugin_gpuhpc import Executor
print(time.perf_counter() - began)
"""


def prepared(cluster: Sandbox, folder: Path, jobs: int) -> Workflow:
    workflow = Workflow(folder, cluster, LAB)
    workflow.snakemake = INSTRUMENTED
    workflow.write(SNAKEFILE % jobs)
    return workflow


def measured(workflow: Workflow, what: str) -> list[float]:
    return [v for name, v in map(json.loads, workflow.lines("measurements")) if name == what]


def megabytes(process: subprocess.Popen[bytes]) -> float:
    return psutil.Process(process.pid).memory_info().rss / 1e6


def measure(cluster: Sandbox, folder: Path, jobs: int) -> dict[str, object]:
    baseline = prepared(cluster, folder / "baseline", jobs)
    began = time.monotonic()
    held = baseline.start(*FLAGS, BASELINE="hold")
    wait_for(lambda: sum(measured(baseline, "held")) == jobs, seconds=900)
    baseline_seconds, baseline_memory = time.monotonic() - began, megabytes(held.process)
    held.kill()

    workflow = prepared(cluster, folder / "ours", jobs)
    began = time.monotonic()
    run = workflow.start(*FLAGS, poll=10)
    wait_for(lambda: time.sleep(0.4) or run.text.count("is Slurm job") == jobs, seconds=900)
    seconds = time.monotonic() - began
    before = {command: len(workflow.calls(command)) for command in ("sacct", "squeue")}
    wait_for(lambda: len(workflow.calls("sacct")) > before["sacct"] + POLLS)
    commands = sum(len(workflow.calls(command)) - n for command, n in before.items())
    memory = megabytes(run.process)
    began = time.monotonic()
    run.ctrl_c()
    run.finish(1)
    cancel_seconds = time.monotonic() - began
    assert not workflow.queued()
    return {
        "sbatch calls": len(workflow.submissions()),
        "seconds until all are queued": f"{seconds:.1f}",
        "  of which Snakemake alone": f"{baseline_seconds:.1f}",
        "seconds for start-up and check": f"{sum(measured(workflow, 'start')):.2f}",
        "  in CPU seconds": f"{sum(measured(workflow, 'start CPU')):.2f}",
        "commands in a poll": f"{commands / (POLLS + 1):.1f}",
        "CPU seconds in the dearest poll": f"{max(measured(workflow, 'poll')):.2f}",
        "MB above Snakemake alone": f"{memory - baseline_memory:.0f}",
        "seconds from Ctrl-C to exit": f"{cancel_seconds:.1f}",
    }


def cost_of(command: list[str], folder: str, **variables: str) -> tuple[float, float]:
    """Return the CPU seconds and the peak MB of a command, the least of three runs."""
    costs = []
    for _ in range(3):
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | variables,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
        costs.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6))
    return min(costs)


def measure_plan(jobs: int) -> None:
    """Compare `gpuhpc plan` with a Snakemake that only builds the same DAG."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Snakefile").write_text(textwrap.dedent(SNAKEFILE % jobs))
        ours = cost_of(
            [str(Path(sys.executable).with_name("gpuhpc")), "plan", f"--site={LAB}"], folder
        )
        alone = cost_of([*INSTRUMENTED, "--cores=1", "--nolock"], folder, BASELINE="dag")
    added = (ours[0] - alone[0], ours[1] - alone[1])
    rows = {"gpuhpc plan": ours, "Snakemake's DAG alone": alone, "added by gpuhpc": added}
    print_table(
        [f"{jobs:,} jobs", "CPU seconds", "peak MB"],
        ([name, f"{seconds:.2f}", f"{mb:.0f}"] for name, (seconds, mb) in rows.items()),
    )


def measure_runs(sizes: list[int]) -> None:
    layout = layout_of(load_site(LAB))
    layout = replace(layout, settings={**layout.settings, "MaxJobCount": "50000"})
    results = []
    for jobs in sizes:
        with Sandbox(layout) as cluster, tempfile.TemporaryDirectory() as folder:
            results.append(measure(cluster, Path(folder), jobs))
    rows = ([name, *(result[name] for result in results)] for name in results[0])
    print_table(["", *(f"{jobs:,} jobs" for jobs in sizes)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", choices=["plan", "run"], help="measure only this, for 10,000 jobs"
    )
    only = parser.parse_args().only
    if only != "run":
        measure_plan(10_000)
    if only != "plan":
        measure_runs([10_000] if only else [1_000, 10_000])
    if not only:
        imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(9)]
        print(f"importing the package: {statistics.median(imports) * 1000:.1f} ms")


if __name__ == "__main__":
    main()
