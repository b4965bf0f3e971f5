"""One workflow on a Slurm that confines jobs with cgroups, in one boot of the emulated machine.

Python is about 20 times slower there, so the guest runs only the files in `confined/`, and this
test judges from outside what they print.
"""

import compileall
import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from harness import REPO, SNAKEMAKE

pytestmark = pytest.mark.subprocess
KILLED = 128 + signal.SIGKILL


def prefer(session):
    """Give the guest a whole core. With a fraction of one, it does little but serve its timers."""
    with suppress(OSError):  # only root may
        os.setpriority(os.PRIO_PGRP, session, -10)
        Path(f"/proc/{session}/autogroup").write_text("-10")


def run_in_guest():
    compileall.compile_dir(REPO / "snakemake_executor_plugin_gpuhpc", quiet=1)
    argv = [REPO / "scripts" / "in-guest", Path(__file__).with_name("confined") / "run", *SNAKEMAKE]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, start_new_session=True) as guest:
        try:
            prefer(guest.pid)
            output = guest.communicate(timeout=900)[0]
        finally:
            if guest.poll() is None:
                os.killpg(guest.pid, signal.SIGTERM)
    print(output)
    assert guest.returncode == 0
    return output


def numbers(cpu_list):
    ranges = (part.split("-") for part in cpu_list.split(","))
    return [cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)]


def test_each_job_has_its_own_cores_memory_and_gpus_and_is_warned_once():
    output = run_in_guest()
    rows = (json.loads(line) for line in output.splitlines() if line.startswith('{"name"'))
    seen = {row.pop("name"): row for row in rows}

    # The kernel holds a packed job to its share, and its srun too. A core has two threads.
    packed = [seen["packed0"], seen["packed1"]]
    assert sorted(numbers(job["cpuset"]) for job in packed) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert sorted(job["gpus"] for job in packed) == [[0, 1], [2, 3]]
    assert all(job["allowed"] == job["gpus"] and job["cpus"] == job["cpuset"] for job in packed)
    assert [min(job["limits"]) for job in packed] == [120, 120]
    assert seen["packed1.srun"] == seen["packed1"]
    assert seen["packed0.memory"] == {"code": KILLED}
    assert output.count("Error in rule packed") == 1 and "It ran out of memory" in output

    # A group's members divide what is left of a node beside two other jobs.
    neighbours = [seen["alone"], seen["member0"], seen["member1"]]
    assert sorted(job["gpus"] for job in neighbours) == [[1], [2], [3]]
    assert sorted(numbers(job["cpus"]) for job in neighbours) == [[2, 3], [4, 5], [6, 7]]
    assert (seen["member0.memory"], seen["member1.memory"]) == ({"code": KILLED}, {"code": 0})
    assert seen["alone"]["allowed"] == seen["alone"]["gpus"] and min(seen["alone"]["limits"]) == 200

    assert seen["alone.saved"] == seen["packed1.saved"] == {"warnings": 1, "helpers": 1}
