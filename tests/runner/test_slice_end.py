"""The warning at the end of a time slice is timed from Slurm's own end time."""

from types import SimpleNamespace

import pytest
from harness import IDLE, LAB, with_wrong_clock

from snakemake_executor_plugin_gpuhpc.runner.signals import slice_timer

START = 1_800_000_000  # of a slice of an hour, by the controller's clock


@pytest.fixture
def job(monkeypatch):
    """Give the timer a clock and Slurm's answers. All times count from the job's start."""
    job = SimpleNamespace(now=0, end=3600, state="RUNNING", clock_error=0, queries=0)

    def query_end():
        job.queries += 1
        return job.state, START + job.end

    clock = SimpleNamespace(
        monotonic=lambda: job.now, time=lambda: START + job.now + job.clock_error
    )
    monkeypatch.setattr(slice_timer, "time", clock)
    monkeypatch.setattr(slice_timer, "_query_end", query_end)
    monkeypatch.setattr(slice_timer, "_controller_time", lambda: START + job.now)
    monkeypatch.delenv("SLURM_JOB_END_TIME", raising=False)
    return job


def timer_of(job):
    return slice_timer.SliceTimer(began=job.now, warn_after=3300, limit=3600)


def time_of_warning(job, timer):
    while not timer.is_due():
        job.now += 1
    return job.now


@pytest.mark.parametrize("clock_error", [-200, 0, 200])
@pytest.mark.parametrize(("delay", "expected"), [(0, 3300), (600, 3300), (3400, 3450)])
def test_a_late_start_does_not_move_the_warning(job, monkeypatch, clock_error, delay, expected):
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(START + 3600))
    job.now, job.clock_error = delay, clock_error
    assert time_of_warning(job, timer_of(job)) == expected and job.queries == 2


@pytest.mark.parametrize(
    ("end", "expected"), [(3600, 3300), (4600, 4300)], ids=["stall", "suspension"]
)
def test_a_gap_moves_the_warning_only_if_it_moves_the_end(job, end, expected):
    timer = timer_of(job)
    assert not timer.is_due()
    job.now, job.end = 1000, end
    assert time_of_warning(job, timer) == expected


def test_a_job_that_is_being_suspended_is_not_warned(job):
    timer = timer_of(job)
    assert not timer.is_due()
    job.now, job.state = 3300, "SUSPENDED"
    assert not timer.is_due()


@pytest.mark.parametrize(("variable", "expected"), [(str(START + 3600), 3300), ("", 3400)])
def test_the_warning_comes_although_squeue_does_not_answer(job, monkeypatch, variable, expected):
    monkeypatch.setenv("SLURM_JOB_END_TIME", variable)
    job.now, job.state = 100, ""
    assert time_of_warning(job, timer_of(job)) == expected and job.queries < 60


def write_rule(workflow, resources):
    workflow.write(f"""
        rule train:
            output: touch("model")
            resources: resumable=True, runtime="1d", {resources}
            shell: "[ $GPUHPC_RESTART_COUNT = 0 ] || exit 0; trap 'date +%s > warned; exit' TERM; "
                   "SLURM_TIME_FORMAT=%s squeue -h -j $SLURM_JOB_ID -o %e > end; {IDLE}"
    """)


def test_a_job_that_has_less_time_than_it_asked_for_is_warned_whatever_the_nodes_clock(lab):
    write_rule(lab, "time_slice=60, checkpoint_seconds=55")
    lab.wrap("sbatch", 'set -- "${@/--time=60/--time=1}"')
    assert "finished slice 1" in lab.run(**with_wrong_clock(-200))
    assert int(lab.read("warned")) < int(lab.read("end"))


@pytest.mark.slow
def test_the_warning_comes_before_the_limit_after_a_slow_prolog(workflow_on, tmp_path):
    prolog = tmp_path / "prolog"
    prolog.write_text(f"#!/bin/sh\n! /bin/mkdir {tmp_path}/once || /bin/sleep 25\n")
    prolog.chmod(0o755)
    lab = workflow_on(LAB, Prolog=str(prolog))
    write_rule(lab, "time_slice=1, checkpoint_seconds=20")
    assert "finished slice 1" in lab.run()
    assert int(lab.read("warned")) < int(lab.read("end"))
