"""200 jobs under random preemptions, node failures, daemon restarts and controller kills."""

import argparse
import contextlib
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import LAB, Workflow

from snakemake_executor_plugin_gpuhpc.sandbox import Sandbox, SandboxError, layout_of
from snakemake_executor_plugin_gpuhpc.site.load import load_site

STEPS = 20
# It writes its output bit by bit, and when warned it saves and exits 0, as trainers do.
PROGRAM = f"""
    exec 9> "locks/$1"
    flock -n 9 || echo "$1" >> overlaps
    echo "$1 $(date +%s.%N)" >> starts
    saved=$GPUHPC_CHECKPOINT_DIR/step
    step=$(cat "$saved" 2>/dev/null || echo 0)
    trap 'echo $step > "$saved.new"; mv "$saved.new" "$saved"; exit 0' TERM
    seq -f "$1 %g" 1 $step > "$2"
    while [ $step -lt {STEPS} ]; do
        sleep 0.25
        step=$((step + 1))
        echo "$1 $step" >> "$2"
    done
"""
SNAKEFILE = """
    rule all:
        input: expand("copy/{n}", n=range(%d))
    rule work:
        output: "out/{n}"
        resources: gpu=1, slurm_partition=lambda w: ["requeue", "cancel", "grace"][int(w.n) %% 3]
        shell: "bash program.sh {wildcards.n} {output}"
    rule use_at_once:
        input: "out/{n}"
        output: "copy/{n}"
        localrule: True
        shell: "cp {input} {output}"
"""
FLAGS = ["--gpuhpc-preemption-retries=100", "--jobs=300", "--keep-going", "--quiet", "rules"]
FAULTS = {"preemption": 12, "node failure": 1, "slurmctld": 1, "slurmdbd": 1, "controller kill": 2}
LONGEST_SECONDS = 3600


def strike(fault: str, workflow: Workflow, dice: random.Random) -> None:
    cluster = workflow.cluster
    if fault == "preemption":
        cluster.preempt(dice.choice(cluster.preemptible_jobs()))
    elif fault == "node failure":
        node = dice.choice(["a100-1", "a100-2", "t4-1"])
        cluster.fail_node(node)
        time.sleep(dice.uniform(0, 3))
        cluster.resume_node(node)
    elif fault == "controller kill":
        workflow.runs[-1].kill()
        with contextlib.suppress(SandboxError, IndexError):
            strike("preemption", workflow, dice)
        workflow.restart(*FLAGS, poll=10)
    else:
        cluster.stop_daemon(fault)
        time.sleep(dice.uniform(0, 8))
        cluster.start_daemon(fault)


def audit(workflow: Workflow, jobs: int) -> dict[str, set[str]]:
    names = {str(n) for n in range(jobs)}
    lost = {name for name in names if not workflow.has(f"copy/{name}")}
    whole = {name: [f"{name} {step + 1}" for step in range(STEPS)] for name in names}
    corrupt = {
        name
        for name in names - lost
        if not workflow.lines(f"out/{name}") == workflow.lines(f"copy/{name}") == whole[name]
    }
    # Doubled: two copies at once, or a start after the output had been accepted and used.
    doubled = set(workflow.lines("overlaps")) | {
        name
        for name, began in map(str.split, workflow.lines("starts"))
        if name not in lost and float(began) > (workflow.folder / "copy" / name).stat().st_mtime
    }
    successes = Counter(r.wildcards["n"] for r in workflow.records() if r.phase == "succeeded")
    doubled |= {name for name, count in successes.items() if count > 1}
    return {"lost": lost, "doubled": doubled, "corrupt": corrupt}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="work in this new folder, and keep it")
    args = parser.parse_args()
    dice, struck, began = random.Random(args.seed), Counter[str](), time.monotonic()
    with Sandbox(layout_of(load_site(LAB))) as cluster, tempfile.TemporaryDirectory() as folder:
        workflow = Workflow(args.keep or Path(folder), cluster, LAB)
        workflow.write(PROGRAM, "program.sh")
        workflow.write(SNAKEFILE % args.jobs)
        (workflow.folder / "locks").mkdir()
        workflow.start(*FLAGS, poll=10)
        try:
            while time.monotonic() - began < LONGEST_SECONDS:
                time.sleep(dice.uniform(0.5, 3))
                if workflow.runs[-1].process.poll() is not None:
                    break
                (fault,) = dice.choices(list(FAULTS), list(FAULTS.values()))
                with contextlib.suppress(SandboxError, IndexError):  # no job was there to strike
                    strike(fault, workflow, dice)
                    struck[fault] += 1
        finally:
            workflow.runs[-1].kill()
        found = audit(workflow, args.jobs)
        failures = sum(record.phase == "failed" for record in workflow.records())
        starts, code = len(workflow.lines("starts")), workflow.runs[-1].process.returncode
    print(f"{args.jobs} jobs, {starts} starts, {time.monotonic() - began:.0f} s, seed {args.seed}")
    print("faults:", ", ".join(f"{count} x {fault}" for fault, count in struck.most_common()))
    print(", ".join(f"{len(names)} {kind}" for kind, names in found.items()), end="")
    print(f"; {failures} failed verdicts; snakemake's exit code {code}")
    for kind, names in found.items():
        if names:
            print(kind, *sorted(names))
    return int(bool(code or failures or any(found.values())))


if __name__ == "__main__":
    sys.exit(main())
