"""Jobs go on through time slices and preemptions while no Snakemake is running."""

import pytest
from harness import IDLE, killed_after, wait_for

from snakemake_executor_plugin_gpuhpc.protocol.task import Task
from snakemake_executor_plugin_gpuhpc.runner.budget import Budget


def write_rule(lab, resources, *, last_start, on_warning="exit"):
    lab.write(f"""
        rule train:
            output: touch("model")
            resources: gpu=1, {resources}
            shell: "trap '{on_warning}' TERM; echo $GPUHPC_RESTART_COUNT >> starts; "
                   "[ $GPUHPC_RESTART_COUNT != {last_start} ] || exit 0; {IDLE}"
    """)


def wait_for_starts(lab, count):
    wait_for(lambda: len(lab.lines("starts")) == count, f"{count} starts")


@pytest.mark.slow
def test_slices_go_on_and_the_next_run_collects_the_job(lab):
    resources = 'runtime="3h", time_slice="1h", resumable=True, checkpoint_seconds=3595'
    write_rule(lab, resources, last_start=2)
    job = killed_after(lab, 1, "--gpuhpc-preemption-retries=0")
    wait_for(lambda: lab.state(job) == "COMPLETED", "the job's end")
    assert "Nothing to be done" in lab.run()
    (record,) = lab.records()
    assert (record.phase, record.slices, record.preemptions) == ("succeeded", 2, 0)
    assert lab.lines("starts") == ["0", "1", "2"] and len(lab.submissions()) == 1


@pytest.mark.parametrize(
    ("partition", "on_warning"),
    [
        ("grace", "exit"),
        pytest.param("cancel", "exit", marks=pytest.mark.slow),
        pytest.param("cancel", "sleep 15; exit", marks=pytest.mark.slow),
        pytest.param("requeue", "exit", marks=pytest.mark.slow),
    ],
)
def test_a_preempted_job_goes_on_until_its_retries_are_spent(patient_lab, partition, on_warning):
    lab = patient_lab
    write_rule(lab, f'slurm_partition="{partition}"', last_start=9, on_warning=on_warning)
    job = killed_after(lab, 1, "--gpuhpc-preemption-retries=1")
    for starts in (1, 2):
        wait_for_starts(lab, starts)
        if partition == "grace":
            wait_for(lambda: "sentinel" in lab.cluster.run("squeue", "-s", "-j", job, "-o", "%j"))
        lab.cluster.preempt(job)
    wait_for(lambda: lab.state(job) in ("FAILED", "PREEMPTED"), "the job's end")
    assert lab.lines("starts") == ["0", "1"]


@pytest.mark.slow
def test_the_last_slice_is_not_requeued(lab):
    write_rule(lab, "runtime=1, time_slice=1, resumable=True, checkpoint_seconds=55", last_start=9)
    job = killed_after(lab, 1)
    wait_for(lambda: lab.state(job) == "FAILED", "the job's end")
    assert lab.lines("starts") == ["0"]


@pytest.mark.slow
@pytest.mark.parametrize("in_grace_time", [False, True])
def test_a_job_that_is_cancelled_does_not_requeue_itself(patient_lab, in_grace_time):
    lab = patient_lab
    write_rule(
        lab, 'slurm_partition="grace"', last_start=9, on_warning="touch saving; sleep 8; exit"
    )
    job = killed_after(lab, 1)
    if in_grace_time:
        wait_for(lambda: "sentinel" in lab.cluster.run("squeue", "-s", "-j", job, "-o", "%j"))
        lab.cluster.preempt(job)
        wait_for(lambda: lab.has("saving"))
    lab.cluster.run("scancel", job)
    wait_for(lambda: lab.state(job) not in ("RUNNING", "COMPLETING"), "the job's end")
    assert lab.state(job) == "CANCELLED"


def test_the_last_slice_of_a_submission_gets_only_the_runtime_that_is_left(tmp_path):
    limits = {"runtime_seconds": 9000, "slice_seconds": 3600, "warn_after": 3300, "retries_left": 1}
    task = Task("", [], [], [], 1, 1, path=tmp_path / "0.json", **limits)
    for restart in (0, 2):  # the start between these two was preempted
        budget = Budget(task, restart)
        assert (budget.is_last_slice, budget.warn_after) == (False, 3300)
        budget.count_slice(3360)
    last = Budget(task, 3)
    assert (last.is_last_slice, last.warn_after, last.retries_left) == (True, 2280 - 300, 0)
