"""Preemption, node failure, checkpoints and slices, on real Slurm."""

import re
import time

import pytest
from harness import LAB, until, wait_for

# Counts its starts, saves when warned, and then tries to pass off a half-written output.
TRAINER = """
    import os, pathlib, signal, sys, time

    output, warning = pathlib.Path(sys.argv[1]), signal.Signals["SIG" + sys.argv[2]]
    saved = pathlib.Path(os.environ["GPUHPC_CHECKPOINT_DIR"], "saves")
    saves = int(saved.read_text()) if saved.exists() else 0

    def save(*_):
        signal.signal(warning, signal.SIG_DFL)  # a second signal would now be fatal
        time.sleep(0.7)  # saving takes longer than the shell around it lives
        saved.write_text(str(saves + 1))
        sys.exit(0)

    signal.signal(warning, save)
    output.write_text("half")
    with open("starts", "a") as starts:
        print(os.environ["GPUHPC_RESTART_COUNT"], saves, os.environ["SLURM_JOB_PARTITION"],
              os.environ["SLURMD_NODENAME"], file=starts)
    pathlib.Path("pid").write_text(str(os.getpid()))
    while saves < int(sys.argv[3]) and not os.path.exists("go"):
        time.sleep(0.05)
    output.write_text("whole")
"""


def write_training_rule(workflow, resources, *, saves=1, warning="TERM", launcher=""):
    workflow.write(TRAINER, "train.py")
    workflow.write(f"""
        rule train:
            output: "model"
            resources: gpu=1, seen=lambda wildcards, attempt: attempt, {resources}
            shell: "{launcher} python train.py {{output}} {warning} {saves}; "
                   "echo {{resources.seen}} > attempt"
    """)


def wait_for_start(workflow, run, times):
    run.wait_for(lambda: len(workflow.lines("starts")) >= times, f"start {times}")
    return workflow.lines("starts")[times - 1].split()


@pytest.mark.parametrize(
    ("resources", "launcher", "submissions"),
    [
        ('slurm_partition="requeue"', "", 1),
        ('slurm_partition="cancel"', "", 2),
        ('slurm_partition="requeue", slurm_extra="--no-requeue"', "", 2),
        ('slurm_partition="grace"', "", None),
        ('slurm_partition="grace"', "srun", None),
    ],
    ids=["requeue", "cancel", "no-requeue", "grace", "grace-in-own-step"],
)
@pytest.mark.first_case_in_ci
def test_a_preempted_job_saves_and_is_retried_once(patient_lab, resources, launcher, submissions):
    lab = patient_lab
    write_training_rule(lab, resources, launcher=launcher)
    run = lab.start()
    node = wait_for_start(lab, run, 1)[3]
    lab.cluster.preempt(run.job_id())
    text = run.finish()

    assert re.search(rf"train was preempted on {node} after \d+ s: retry 1 of 10", text)
    assert [line.split()[:2] for line in lab.lines("starts")] == [["0", "0"], ["1", "1"]]
    assert (lab.read("model"), lab.read("attempt")) == ("whole", "1")
    # From 24.05 on, Slurm itself requeues a job that exits in grace time.
    assert len(lab.submissions()) == (submissions or (1 if lab.slurm_version() >= (24, 5) else 2))
    assert "train saved saves after the warning\n" in text and "; 1 preemption survived" in text
    assert re.findall(r"restart (\d)", lab.logs()) == ["0", "1"]
    assert not list(lab.folder.glob(".snakemake/gpuhpc/checkpoints/*"))
    if "grace" in resources:
        assert lab.records()[0].submissions[0].runs[0].warning == "grace"


@pytest.mark.parametrize("partition", ["cancel", "grace"])
@pytest.mark.first_case_in_ci
def test_the_chosen_signal_reaches_the_program(lab, partition):
    write_training_rule(
        lab, f'slurm_partition="{partition}", checkpoint_signal="USR1"', warning="USR1"
    )
    run = lab.start()
    lab.wait_until_protected(int(run.wait_for(lambda: lab.lines("pid"))[0]))
    lab.cluster.preempt(run.job_id())
    run.finish()
    assert wait_for_start(lab, run, 2)[1] == "1"


def test_a_signal_to_the_batch_shell_alone_is_passed_on_and_fails_the_job(lab):
    write_training_rule(lab, "")
    run = lab.start()
    wait_for_start(lab, run, 1)
    lab.cluster.run("scancel", "--batch", "--signal=TERM", run.job_id())
    assert "after a signal" in run.finish(1)
    assert not lab.has("model")

    lab.run()  # the checkpoint outlives the run
    assert wait_for_start(lab, run, 2)[:2] == ["1", "1"]


@pytest.mark.slow
def test_a_checkpoint_is_not_offered_after_a_change(lab):
    snakefile = """
        rule step:
            input: "data"
            output: "out"
            params: rate=config["rate"]
            shell: "ls $GPUHPC_CHECKPOINT_DIR | wc -l >> found; "
                   "mktemp -p $GPUHPC_CHECKPOINT_DIR; exit 1 %s"
    """
    lab.write(snakefile % "")
    lab.write("1", "data")
    lab.run("--retries=1", "--config", "rate=1", code=1)
    lab.run("--config", "rate=2", code=1)
    lab.write("22", "data")
    lab.run("--config", "rate=2", code=1)
    lab.write(snakefile % "# edited")
    lab.run("--config", "rate=2", code=1)
    assert lab.lines("found") == ["0", "1", "0", "0", "0"]


def test_a_job_with_no_preemption_retries_left_moves_to_a_safe_route(lab):
    write_training_rule(lab, "", saves=1)
    run = lab.start("--gpuhpc-preemption-retries=0", "--preemptible-rules", "train")
    assert wait_for_start(lab, run, 1)[2] == "requeue"
    lab.cluster.preempt(run.job_id())
    assert "moves to a non-preemptible route" in run.finish()
    assert [line.split()[2] for line in lab.lines("starts")] == ["requeue", "safe"]
    assert not lab.left_behind()


def test_a_job_with_no_preemption_retries_left_fails_if_no_safe_route_fits(lab):
    write_training_rule(lab, 'gpu_model="t4"')
    run = lab.start("--gpuhpc-preemption-retries=0")
    wait_for_start(lab, run, 1)
    lab.cluster.preempt(run.job_id())
    text = run.finish(1)
    assert "only the preemptible requeue route fits" in text
    assert "preemption retries are spent" in text and "no non-preemptible route fits" in text
    assert not lab.queued() and not lab.has("model")


def test_preemptible_rules_keep_their_retries(lab):
    lab.write("""
        rule flaky:
            output: "out"
            resources: gpu=1
            retries: 1
            shell: "echo $SLURM_JOB_PARTITION $SLURM_JOB_ID >> tries; exit 1"
    """)
    lab.run("--preemptible-rules", "flaky", code=1)
    tries = [line.split() for line in lab.lines("tries")]
    assert [partition for partition, _ in tries] == ["requeue", "requeue"]
    assert tries[0][1] != tries[1][1]  # one execution for each allocation


def test_scancel_is_a_failure(lab):
    write_training_rule(lab, 'slurm_partition="requeue"')
    run = lab.start()
    wait_for_start(lab, run, 1)
    lab.cluster.run("scancel", run.job_id())
    text = run.finish(1)
    assert "ended as CANCELLED by user" in text and "retry 1" not in text
    assert len(lab.submissions()) == 1 and not lab.has("model")


def test_scancel_while_a_requeue_is_under_way_is_a_failure(lab):
    write_training_rule(lab, 'slurm_partition="requeue"')
    run = lab.start()
    wait_for_start(lab, run, 1)
    lab.cluster.preempt(run.job_id())
    lab.cluster.run("scancel", run.job_id())
    assert "ended as CANCELLED" in run.finish(1)
    assert len(lab.submissions()) == 1


def test_a_job_that_requeues_itself_is_followed(lab):
    lab.write(f"""
        rule again:
            output: "out"
            shell: "echo $GPUHPC_RESTART_COUNT >> {{output}}; "
                   "[ $GPUHPC_RESTART_COUNT = 1 ] || "
                   "(scontrol requeue $SLURM_JOB_ID; {until("never")})"
    """)
    assert "retry 1 of 10 (Slurm requeued it)" in lab.run()
    assert lab.read("out") == "1" and len(lab.submissions()) == 1


def test_a_held_requeue_is_cancelled_and_resubmitted(lab):
    write_training_rule(lab, "")
    run = lab.start()
    wait_for_start(lab, run, 1)
    first = run.job_id()
    lab.wait_until_protected(int(run.wait_for(lambda: lab.lines("pid"))[0]))
    lab.cluster.run("scontrol", "requeuehold", first)
    text = run.finish()
    assert "retry 1 of 10" in text and "retry 2" not in text
    assert lab.state(first) == "CANCELLED" and lab.read("model") == "whole"


@pytest.mark.parametrize(("model", "is_avoidable"), [("a100", True), ("t4", False)])
@pytest.mark.first_case_in_ci
def test_a_failed_node_is_avoided_unless_it_is_the_only_one(lab, model, is_avoidable):
    write_training_rule(lab, f'gpu_model="{model}", slurm_extra="--no-requeue"', saves=99)
    run = lab.start()
    node = wait_for_start(lab, run, 1)[3]
    lab.cluster.fail_node(node)
    lab.cluster.resume_node(node)
    second_node = wait_for_start(lab, run, 2)[3]
    lab.touch("go")
    assert f"lost its node on {node}" in run.finish()
    assert (second_node != node) == is_avoidable
    assert (f"--exclude={node}" in lab.submissions()[1]) == is_avoidable


@pytest.mark.slow
def test_a_job_that_slurm_restarts_after_a_node_failure_is_followed(lab):
    write_training_rule(lab, 'gpu_model="a100"', saves=99)
    run = lab.start()
    node = wait_for_start(lab, run, 1)[3]
    lab.cluster.fail_node(node)
    lab.cluster.resume_node(node)
    wait_for_start(lab, run, 2)
    lab.touch("go")
    assert "retry 1 of 10" in run.finish()
    assert len(lab.submissions()) == 1


def test_excluded_nodes_are_not_used(lab):
    write_training_rule(lab, 'gpu_model="a100"', saves=0)
    lab.run("--gpuhpc-exclude=a100-[1]")
    assert lab.read("starts").endswith("a100-2")


def test_half_an_output_is_not_accepted_while_snakemake_is_dead(lab):
    write_training_rule(lab, 'slurm_partition="cancel", slurm_extra="--no-requeue"')
    run = lab.start()
    wait_for_start(lab, run, 1)
    job = run.job_id()
    run.kill()
    lab.cluster.preempt(job)
    wait_for(lambda: lab.state(job) == "PREEMPTED")
    assert not lab.has("model")
    lab.restart().finish()
    assert lab.read("model") == "whole" and lab.lines("starts")[1].startswith("1 1")


def test_a_job_that_succeeded_does_not_run_again_when_requeued(lab):
    write_training_rule(lab, "", saves=0)
    run = lab.start()
    job = run.job_id()
    run.finish()
    wait_for(lambda: lab.state(job) == "COMPLETED")
    lab.cluster.run("scontrol", "requeue", job)
    wait_for(lambda: "has already succeeded" in lab.logs())
    assert len(lab.lines("starts")) == 1 and lab.read("model") == "whole"


def test_a_resumable_job_runs_as_slices(workflow_on):
    workflow = workflow_on("uantwerp")
    # Warned 8 s into each 24-hour slice.
    write_training_rule(
        workflow, f'runtime="3d", resumable=True, checkpoint_seconds={86400 - 8}', saves=2
    )
    text = workflow.run("--gpuhpc-preemption-retries=0")
    assert "runs as slices of 1 d" in text and "finished slice 2" in text
    assert all("--time=1440" in call for call in workflow.submissions())
    assert workflow.lines("starts")[-1].split()[1] == "2"
    assert (workflow.read("model"), workflow.read("attempt")) == ("whole", "1")


def test_slices_end_when_the_runtime_is_used_up(workflow_on):
    lab = workflow_on(LAB)
    write_training_rule(
        lab, "runtime=1, time_slice=1, resumable=True, checkpoint_seconds=55", saves=99
    )
    text = lab.run(code=1)
    assert "used up its runtime of 1 min" in text and "Raise runtime" in text


@pytest.mark.slow
def test_a_slices_clock_stops_while_it_is_suspended(lab):
    write_training_rule(lab, "runtime=5, time_slice=1, resumable=True, checkpoint_seconds=30")
    run = lab.start()
    job = run.job_id()
    wait_for_start(lab, run, 1)
    lab.cluster.run("scontrol", "suspend", job)
    suspended = time.monotonic()
    wait_for(lambda: time.monotonic() - suspended > 14)
    lab.cluster.run("scontrol", "resume", job)
    run.says("finished slice 1")
    assert lab.records()[0].submissions[0].runs[0].seconds(now=0) > 35  # not warned at 30 s


def test_warning_one_array_task_leaves_the_other_tasks_running(lab):
    lab.write(f"""
        rule all:
            input: "out.0", "out.1"
        rule work:
            output: "out.{{i}}"
            resources: gpu=1, slurm_partition="cancel", checkpoint_signal="USR1"
            shell: "srun sh -c 'echo {{wildcards.i}} >> starts; {until("go")}'; touch {{output}}"
    """)
    run = lab.start()
    wait_for_start(lab, run, 2)
    lab.cluster.run("scancel", "--batch", "--signal=USR1", run.job_id(r"work \(i=1"))
    run.says(r"work \(i=1\), Slurm job")
    lab.touch("go")
    run.finish(1)
    assert lab.has("out.0")


@pytest.mark.slow
def test_a_job_edited_before_its_restart_keeps_its_params_and_its_checkpoint(lab):
    lab.write("rate: 1\nunrelated: 1", "config.yaml")
    lab.write(f"""
        configfile: "config.yaml"
        rule train:
            output: touch("model")
            params: rate=lambda wildcards, output: config["rate"]
            shell: "found=$(ls $GPUHPC_CHECKPOINT_DIR); touch $GPUHPC_CHECKPOINT_DIR/saved; "
                   "echo {{params.rate}} $found >> starts; {until("go")}"
    """)
    run = lab.start()
    for number, config in enumerate(["rate: 1\nunrelated: 2", "rate: 2"], start=1):
        wait_for_start(lab, run, number)
        lab.write(config, "config.yaml")
        lab.cluster.run("scontrol", "requeue", run.job_id())
    wait_for_start(lab, run, 3)
    lab.touch("go")
    run.finish()
    assert lab.lines("starts") == ["1", "1 saved", "1 saved"]


def test_a_cache_written_into_an_input_folder_keeps_the_checkpoint(lab):
    lab.write("""
        rule train:
            input: "data"
            output: touch("model")
            shell: "touch data/cache; rm $GPUHPC_CHECKPOINT_DIR/saved || "
                   "(touch $GPUHPC_CHECKPOINT_DIR/saved; exit 1)"
        rule prepare:
            output: directory("data")
            shell: "mkdir {output}"
    """)
    lab.run("--retries=1")
    assert lab.has("model")


def test_a_slice_ends_well_even_if_no_notice_arrives(lab):
    lab.write(f"""
        rule train:
            output: touch("model")
            resources: runtime=10, time_slice=1, resumable=True, checkpoint_seconds=52
            shell: "[ $GPUHPC_RESTART_COUNT = 0 ] || exit 0; "
                   "rm -r .snakemake/gpuhpc/notices; {until("never")}"
    """)
    assert "finished slice 1" in lab.run()


@pytest.mark.slow
def test_the_shadow_folder_of_a_preempted_job_is_removed(lab):
    lab.write(f"""
        rule work:
            output: touch("out")
            shadow: "minimal"
            resources: gpu=1, slurm_partition="requeue"
            shell: "touch out; pwd >> {lab.folder}/starts; {until(lab.folder / "go")}"
    """)
    run = lab.start()
    run.wait_for(lambda: lab.lines("starts"))
    lab.cluster.preempt(run.job_id())
    run.wait_for(lambda: len(lab.lines("starts")) == 2)
    assert [lab.has(folder) for folder in lab.lines("starts")] == [False, True]
    lab.touch("go")
    run.finish()
    assert not list(lab.folder.glob(".snakemake/shadow/*"))


@pytest.mark.slow
def test_an_input_that_is_replaced_between_two_starts_gives_a_fresh_checkpoint(lab):
    lab.write(f"""
        rule train:
            input: "data"
            output: touch("model")
            resources: gpu=1, slurm_partition="requeue"
            shell: "cat data >> $GPUHPC_CHECKPOINT_DIR/seen; "
                   "echo $(cat $GPUHPC_CHECKPOINT_DIR/seen) >> starts; {until("go")}"
    """)
    lab.write("old\n", "data")
    run = lab.start()
    for starts in (1, 2, 3):
        run.wait_for(lambda count=starts: len(lab.lines("starts")) == count)
        if starts == 2:
            lab.write("new\n", "data")
        lab.cluster.preempt(run.job_id())
    run.wait_for(lambda: len(lab.lines("starts")) == 4)
    lab.touch("go")
    assert "train starts without its latest checkpoint, because an input has" in run.finish()
    assert lab.lines("starts") == ["old", "old old", "new", "new new"]
