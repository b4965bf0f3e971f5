"""Run the cases of Snakemake's own tests/tests.py locally, and with gpuhpc on one sandbox.

A case applies if it executes jobs with the local executor, and passes that way on this machine.
The ways are "local", "gpuhpc", and "no-direct", which is gpuhpc with direct jobs off.
"""

import argparse
import contextlib
import importlib
import json
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib.metadata import version
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import pytest
from harness import BIN, LAB, REPO

from benchmarks.suite_cases import Suite, run_in_this_fork, why_left_out
from snakemake_executor_plugin_gpuhpc.cli.output import print_table
from snakemake_executor_plugin_gpuhpc.sandbox import Sandbox, layout_of
from snakemake_executor_plugin_gpuhpc.site.load import load_site

VERSION = version("snakemake")
CACHE = REPO / ".cache" / "snakemake-suite" / VERSION
PACKAGE = "snakemake_executor_plugin_gpuhpc"
# These are installed without their dependencies, which would hide the versions under test.
EXTRAS = ["pytest-mock", "pandas<3", "python-dateutil", "pytz", "tzdata", "six"]
EXTRAS += ["polars", "polars-runtime-32", "snakemake-storage-plugin-fs", "sysrsync", "reretry"]
GPUHPC = {"site": str(LAB), "poll_interval": 5}
WAYS: dict[str, dict[str, Any] | None] = {
    "local": None,
    "gpuhpc": GPUHPC,
    "no-direct": GPUHPC | {"no_direct_jobs": True},
}
FAIL_LOCALLY = "fail or are skipped locally"
# Cases that only a local run can pass.
ONLY_LOCAL = {
    "test_github_issue3913": "it expects --cores to limit the threads of all jobs together",
    "test_scheduler_sequential_all_cores": "it expects --cores to keep two jobs apart",
    "test_default_resources_mebibytes": "Snakemake passes a default mem_mib to a job as mem_mb",
    "test_groupid_expand_local": 'it expects the group id "local"',
    "test_workflow_profile_cli_overwrite": "it asks for mem_mb=8, which gpuhpc refuses",
}


@dataclass(frozen=True)
class Result:
    passed: bool
    seconds: float
    jobs: int  # that Snakemake executed, anywhere
    submitted: bool
    direct: bool


def pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def fetch() -> None:
    """Put the source package and the extra packages into the cache, unless they are there."""
    if CACHE.exists():
        return
    CACHE.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE.parent) as folder:
        draft = Path(folder, "draft")
        pip("download", "--no-deps", "--no-binary=snakemake", f"snakemake=={VERSION}", "-d", folder)
        subprocess.run(["tar", "xf", f"snakemake-{VERSION}.tar.gz"], cwd=folder, check=True)
        pip("install", "--no-deps", "--target", draft / "packages", *EXTRAS)
        Path(folder, f"snakemake-{VERSION}", "tests").rename(draft / "tests")
        draft.rename(CACHE)


def enter(folder: Path) -> None:
    """Link the importable packages into a folder and go there.

    The suite sets PYTHONPATH to the current folder, so this is the only way to reach its jobs.
    """
    folder.mkdir()
    for path in [*(CACHE / "packages").iterdir(), REPO / PACKAGE]:
        (folder / path.name).symlink_to(path)
    # Each Snakemake starts a third faster if it does not collect garbage during its imports.
    (folder / "sitecustomize.py").write_text("import gc\ngc.set_threshold(1_000_000)\n")
    os.chdir(folder)
    sys.path.append(str(folder))
    os.environ["PATH"] = f"{BIN}:{os.environ['PATH']}"
    os.environ.pop("CI", None)  # there, the suite takes the network for granted


def log_of(way: str, name: str) -> Path:
    return CACHE / "logs" / way / f"{name}.log"


class Attempt:
    """One case, running in one way."""

    def __init__(self, case: pytest.Function, way: str, folder: Path) -> None:
        self.name, self.way, self.log = case.name, way, log_of(way, case.name)
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self.scratch = Path(tempfile.mkdtemp(dir=folder))
        tests = folder / way
        if not tests.exists():  # a copy for each way, since a few cases write to their own folder
            shutil.copytree(CACHE / "tests", tests, symlinks=True)
        # Through a pipe, because a rule that writes to /dev/stderr would empty a file.
        read_end, write_end = os.pipe()
        with self.log.open("w") as stream:
            self.copier = subprocess.Popen(["cat"], stdin=read_end, stdout=stream)
        os.close(read_end)
        arguments = (case, tests, self.scratch, write_end, WAYS[way])
        self.process = multiprocessing.get_context("fork").Process(
            target=run_in_this_fork, args=arguments
        )
        self.began = time.monotonic()
        self.process.start()
        os.close(write_end)

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self.began, 1)

    def end(self, cluster: Sandbox | None) -> Result:
        assert self.process.pid
        timed_out = self.process.is_alive()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.copier.wait(timeout=5)
        self.copier.kill()
        text = self.log.read_text(errors="replace")
        passed = self.process.exitcode == 0
        if not passed:
            self._clean_up_after_failure(cluster, timed_out)
        return Result(
            passed,
            self.seconds,
            jobs=sum(map(int, re.findall(r"Execute (\d+) jobs", text))),
            submitted=bool(re.search(r"gpuhpc: .* is Slurm job", text)),
            direct="runs directly" in text,
        )

    def _clean_up_after_failure(self, cluster: Sandbox | None, timed_out: bool) -> None:
        if cluster:
            rows = cluster.run("squeue", "-h", "-o", "%F %Z").splitlines()
            if left := {row.split()[0] for row in rows if str(self.scratch) in row}:
                cluster.run("scancel", "--quiet", *left)
        with self.log.open("a") as stream:
            for path in sorted(self.scratch.glob("**/.snakemake/gpuhpc/logs/*/*.log")):
                print(f"\n==> {path.name}", path.read_text(errors="replace"), sep="\n", file=stream)
            if timed_out:
                print(f"\nStopped after {self.seconds} s.", file=stream)


def run_all(
    tasks: list[tuple[pytest.Function, str]],
    folder: Path,
    options: argparse.Namespace,
    cluster: Sandbox | None = None,
) -> Iterator[tuple[str, str, Result]]:
    waiting, running = tasks[::-1], list[Attempt]()
    try:
        while waiting or running:
            while waiting and len(running) < options.workers:
                running.append(Attempt(*waiting.pop(), folder))
            wait([attempt.process.sentinel for attempt in running], timeout=1)
            for each in running[:]:
                if not each.process.is_alive() or each.seconds > options.timeout:
                    running.remove(each)
                    result = each.end(cluster)
                    verdict = "passed" if result.passed else "FAILED"
                    print(each.way, each.name, verdict, f"{result.seconds} s", flush=True)
                    yield each.way, each.name, result
    finally:
        for each in running:
            each.end(cluster)


def run_locally(
    cases: list[pytest.Function], folder: Path, options: argparse.Namespace
) -> dict[str, Result]:
    path = CACHE / "local.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    reused = set() if options.again else {name for name in known if known[name]["passed"]}
    tasks = [(case, "local") for case in cases if case.name not in reused]
    for _, name, result in run_all(tasks, folder, options):
        known[name] = asdict(result)
        path.write_text(json.dumps(known, indent=1))
    return {case.name: Result(**known[case.name]) for case in cases}


def run_on_slurm(
    cases: list[pytest.Function], folder: Path, options: argparse.Namespace
) -> dict[str, dict[str, Result]]:
    results: dict[str, dict[str, Result]] = {way: {} for way in options.way or WAYS if WAYS[way]}
    if tasks := [(case, way) for case in cases for way in results]:
        importlib.import_module(f"{PACKAGE}.snakemake_adapter.session")  # once, for all forks
        with Sandbox(layout_of(load_site(LAB))) as cluster:
            environment = cluster.environment
            os.environ.clear()
            os.environ.update(environment)
            for way, name, result in run_all(tasks, folder, options, cluster):
                results[way][name] = result
    return results


def report(total: int, reasons: dict[str, str], results: dict[str, dict[str, Result]]) -> None:
    print(f"\nSnakemake {VERSION}: {total} cases in tests/tests.py")
    for reason, count in Counter(reasons.values()).most_common():
        print(f"{count:5} {reason}")
    print(f"{len(results['local']):5} apply\n")
    rows = []
    for way, of_way in results.items():
        facts = [(each.passed, each.submitted, each.direct) for each in of_way.values()]
        rows.append([way, len(facts), *(sum(fact[n] for fact in facts) for n in range(3))])
    print_table(["way", "run", "passed", "used Slurm", "ran a job directly"], rows)
    for name in sorted(ONLY_LOCAL.keys() & results["local"].keys()):
        print(f"Not run with gpuhpc: {name}: {ONLY_LOCAL[name]}")
    for name in sorted(name for name, reason in reasons.items() if reason == FAIL_LOCALLY):
        print(f"Does not apply, fails locally: {name}: {log_of('local', name)}")
    for way, of_way in results.items():
        # A case that expects a failure also passes if gpuhpc refuses to submit it.
        unsent = sorted(name for name, each in of_way.items() if each.passed and not each.submitted)
        if WAYS[way] and unsent:
            print(f"Passed with no Slurm job, {way}: {', '.join(unsent)}")
        for name in sorted(name for name, result in of_way.items() if not result.passed):
            print(f"FAILED {way} {name}: {log_of(way, name)}")


def compare(suite: list[pytest.Function], folder: Path, options: argparse.Namespace) -> None:
    importlib.import_module("snakemake.workflow")  # once, for all forks
    names = set(options.cases)
    if unknown := names - {name for case in suite for name in (case.name, case.originalname)}:
        pytest.exit(f"no such case: {', '.join(sorted(unknown))}", 2)
    chosen = [case for case in suite if not names or names & {case.name, case.originalname}]
    reasons = {case.name: why for case in chosen if (why := why_left_out(case))}
    local = run_locally([case for case in chosen if case.name not in reasons], folder, options)
    for name, result in local.items():
        if not (result.passed and result.jobs):
            reasons[name] = "execute no job" if result.passed else FAIL_LOCALLY
        elif result.jobs > options.most_jobs:
            reasons[name] = "apply, but are left out by --most-jobs"
    local = {name: result for name, result in local.items() if name not in reasons}
    cases = [case for case in chosen if case.name in local and case.name not in ONLY_LOCAL]
    cases.sort(key=lambda case: -local[case.name].jobs)  # no long case is left for the end
    remote = run_on_slurm(cases, folder, options)
    report(len(suite), reasons, {"local": local, **remote})
    if not all(result.passed for of_way in remote.values() for result in of_way.values()):
        pytest.exit("some cases failed", 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="names such as test01 (default: all)")
    parser.add_argument("--way", action="append", choices=WAYS, help="may be repeated")
    parser.add_argument("--again", action="store_true", help="do not reuse earlier local passes")
    parser.add_argument("--most-jobs", type=int, default=sys.maxsize, help="skip larger cases")
    parser.add_argument("--workers", type=int, default=4, help="how many cases run at once")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each case")
    options = parser.parse_args()
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    fetch()
    with tempfile.TemporaryDirectory(prefix="suite-") as name:
        folder = Path(name)
        enter(folder / "packages")
        return Suite(lambda suite: compare(suite, folder, options)).load(CACHE / "tests")


if __name__ == "__main__":
    sys.exit(main())
