"""Jobs on several nodes, groups and pipes, checked by what their processes really see."""

import ctypes
import os
import select
import subprocess
import time
from collections import Counter

import pytest
from harness import LAB, WHOLE, until, wait_for

RANK = "echo $SLURMD_NODENAME $SLURM_CPUS_PER_TASK $CUDA_VISIBLE_DEVICES $MASTER_ADDR:$MASTER_PORT"
MPI_PROGRAM = """
    #include <mpi.h>
    #include <stdio.h>
    int main(int argc, char **argv) {
        int rank, size, sum;
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_size(MPI_COMM_WORLD, &size);
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (rank == 0) printf("%d ranks, sum %d\\n", size, sum);
        return MPI_Finalize();
    }
"""
# By site: a rule's resources, and the nodes, ranks and GPUs per rank that it must get.
RANK_CASES = {
    "icer": [
        ('gpu=4, gpu_model="v100"', 1, 1, 4),
        ('gpu=4, gpu_model="v100", nodes=2', 2, 2, 2),
        ('gpu_model="v100", nodes=2, tasks_per_node=2, gpus_per_task=1', 2, 4, 1),
    ],
    "hyperion": [
        ('gpu=2, gpu_model="a6000", nodes=2', 2, 2, 1),
        ('gpu_model="rtx3090", nodes=2, tasks=4, gpus_per_task=1', 2, 4, 1),
    ],
    "accre": [('gpu=8, gpu_model="a6000", nodes=2, tasks=4, gpus_per_task=2', 2, 4, 2)],
    "uantwerp": [('gpu=4, gpu_model="p100", nodes=2, tasks=4, gpus_per_task=1', 2, 4, 1)],
    "racc2": [('gpu=2, gpu_model="l40s", tasks=2, gpus_per_task=1', 1, 2, 1)],
}


@pytest.mark.parametrize("site", RANK_CASES)
@pytest.mark.first_case_in_ci
def test_ranks_get_their_nodes_cores_and_gpus(workflow_on, site):
    workflow = workflow_on(site)
    workflow.write(RANK, "rank.sh")
    cases = {f"case{number}": case for number, case in enumerate(RANK_CASES[site])}
    rules = (
        f"""
        rule {name}:
            output: "{name}.out"
            threads: 2
            resources: mpi="srun", {resources}
            shell: "echo once >> {name}.runs; {{resources.mpi}} bash rank.sh > {{output}}"
        """
        for name, (resources, *_) in cases.items()
    )
    workflow.write("".join(rules))
    workflow.run(*cases)
    for name, (_, nodes, ranks, gpus_each) in cases.items():
        seen = [line.split() for line in workflow.lines(f"{name}.out")]
        assert workflow.lines(f"{name}.runs") == ["once"]
        assert list(Counter(node for node, *_ in seen).values()) == [ranks // nodes] * nodes
        assert {cores for _, cores, _, _ in seen} == {"2"}
        devices = [(node, device) for node, _, listed, _ in seen for device in listed.split(",")]
        assert len(devices) == len(set(devices)) == ranks * gpus_each
        assert len({master for *_, master in seen}) == 1 and seen[0][3].split(":")[1].isdecimal()


def test_a_real_mpi_program_spans_two_nodes(lab):
    source = lab.write(MPI_PROGRAM, "sum.c")
    subprocess.run(["mpicc.mpich", source, "-o", lab.folder / "sum"], check=True)
    lab.write("""
        rule mpi:
            output: "out"
            resources: gpu=4, nodes=2, tasks=4, mpi="mpiexec.mpich"
            shell: "{resources.mpi} ./sum > {output}"
    """)
    lab.run()
    assert lab.lines("out")[-1] == "4 ranks, sum 6"


def test_idle_nodes_give_a_warning_and_the_users_master_port_is_kept(lab):
    lab.write("""
        rule wide:
            output: "out"
            resources: gpu=2, nodes=2
            shell: "echo $MASTER_PORT > {output}"
    """)
    assert "holds 2 nodes but its command runs on one" in lab.run(MASTER_PORT="1234")
    assert lab.read("out") == "1234"


def test_parallel_members_run_together_on_their_own_gpus(lab):
    lab.write(f"""
        rule all:
            input: "joined"
        rule member:
            output: "member.{{i}}"
            group: "team"
            resources:
                gpu=1, preemptible=True, runtime=5,
                gpu_mem=lambda wildcards: "24GB" if wildcards.i == "0" else "8GB"
            shell: "touch here.{{wildcards.i}}; {until("here.0")}; {until("here.1")}; "
                   "{until("here.2")}; "
                   "echo $CUDA_VISIBLE_DEVICES $GPUHPC_CHECKPOINT_DIR > {{output}}"
        rule python_member:
            output: "member.python's"
            group: "team"
            resources: gres="gpu:1"
            run:
                import os
                Path(output[0]).write_text(os.environ["CUDA_VISIBLE_DEVICES"] + " -\\n")
                shell("touch here.2; {until("here.0")}; {until("here.1")}")
        ruleorder: python_member > member
        rule join:
            input: "member.0", "member.1", "member.python's"
            output: "joined"
            group: "team"
            resources: gpu=2, runtime=10
            shell: "cat {{input:q}} > {{output}}; echo $CUDA_VISIBLE_DEVICES >> {{output}}"
    """)
    lab.run()
    *members, last = lab.lines("joined")
    assert sorted(line.split()[0] for line in members) == ["0", "1", "2"]
    assert len({line.split()[1] for line in members}) == 3
    assert len(last.split(",")) == 2
    (options,) = lab.submissions()
    assert {"--gres=gpu:3", "--partition=requeue", "--constraint=a100", "--time=15"} <= {
        *options.split()
    }


def test_members_that_do_not_fit_at_once_take_turns(workflow_on):
    workflow = workflow_on("hyperion")
    workflow.write("""
        rule all:
            input: expand("out.{i}", i=range(3))
        rule member:
            output: "out.{i}"
            group: "team"
            resources: gpu=1, gpu_model="rtx3090", runtime=10
            shell: "mkdir gpu$CUDA_VISIBLE_DEVICES; touch {output}; rmdir gpu$CUDA_VISIBLE_DEVICES"
    """)
    workflow.run("--group-components", "team=3")
    (options,) = workflow.submissions()
    assert {"--gres=gpu:2", "--time=20"} <= {*options.split()}


def test_the_ends_of_a_pipe_run_at_once_on_different_gpus(lab):
    lab.write("""
        rule consume:
            input: "stream"
            output: "out"
            resources: gpu=2, gpu_model="a100"
            shell: "(cat {input}; echo $CUDA_VISIBLE_DEVICES) > {output}"
        rule produce:
            output: pipe("stream")
            resources: gpu=1
            shell: "echo $CUDA_VISIBLE_DEVICES > {output}"
    """)
    lab.run()
    assert sorted(",".join(lab.lines("out")).split(",")) == ["0", "1", "2"]


def test_a_group_that_is_too_long_says_so(lab):
    lab.write("""
        rule step:
            input: lambda wildcards: [] if wildcards.n == "0" else str(int(wildcards.n) - 1)
            output: "{n}"
            group: "chain"
            resources: gpu=1, runtime="10h", preemptible=False, slurm_partition="safe"
            shell: "touch {output}"
    """)
    text = lab.run("2", code=1)
    assert "group chain: " in text and 'runtime="1 d 6 h"' in text and "allows 1 d" in text


def test_a_group_is_reattached_after_its_first_member_finished(lab):
    lab.write(f"""
        rule all:
            input: "second.a", "second.b"
        rule first:
            output: "first"
            group: "team"
            shell: "echo first >> starts; touch {{output}}"
        rule second:
            input: "first"
            output: "second.{{x}}"
            group: "team"
            resources: gpu=1
            shell: "echo {{wildcards.x}} >> starts; {until("go")}; touch {{output}}"
    """)
    first = lab.start()
    first.wait_for(lambda: len(lab.lines("starts")) == 3)
    first.kill()
    second = lab.restart()
    second.says("re-attached")
    lab.touch("go")
    second.finish()
    assert sorted(lab.lines("starts")) == ["a", "b", "first"] and len(lab.submissions()) == 1


@pytest.mark.parametrize("then", ["input changes", "preempted"])
@pytest.mark.first_case_in_ci
def test_a_half_finished_group_does_not_repeat_its_finished_member(lab, then):
    lab.write("old\n", "data")
    lab.write(f"""
        rule second:
            input: "first", "data"
            output: "second"
            group: "team"
            resources: gpu=1, slurm_partition="cancel"
            shell: "seen=$(cat data; ls $GPUHPC_CHECKPOINT_DIR); "
                   "touch $GPUHPC_CHECKPOINT_DIR/saved; "
                   "echo $seen >> starts; {until("go")}; touch {{output}}"
        rule first:
            output: touch("first")
            group: "team"
            shell: "echo first >> starts"
    """)
    first = lab.start()
    first.wait_for(lambda: len(lab.lines("starts")) == 2)
    first.kill()
    # An end just before a warning is not trusted.
    wait_for(lambda: time.time() - (lab.folder / "first").stat().st_mtime > 4)
    if then == "input changes":
        lab.write("new", "data")
    second = lab.restart()
    if then == "preempted":
        second.says("re-attached")
        lab.cluster.preempt(first.job_id())
    second.wait_for(lambda: len(lab.lines("starts")) == 3)
    lab.touch("go")
    second.finish()
    assert lab.lines("starts") == ["first", "old", "old saved" if then == "preempted" else "new"]


def test_a_rules_step_needs_neither_the_sentinels_mpi_ports_nor_a_token(workflow_on):
    lab = workflow_on(LAB, MpiParams="ports=12000-12002")  # a step takes two
    site = lab.write(f"format: 1\nextends: {LAB}\nsetup: export SLURM_JWT=secret", "site.yaml")
    lab.write(f"""
        rule work:
            output: touch("out")
            resources: gpu=1, slurm_partition="grace"
            shell: "{until("go")}; srun --immediate=20 true"
    """)
    run = lab.start(f"--gpuhpc-site={site}")
    run.wait_for(lambda: "sentinel" in lab.cluster.run("squeue", "--steps", "--format=%j"))
    lab.touch("go")
    run.finish()


def test_a_step_gets_the_rules_threads_where_sbatch_is_not_told_about_them(workflow_on):
    whole = workflow_on(WHOLE, KillWait="30")
    site = whole.write(f"format: 1\nextends: {WHOLE}\ndialect: {{cpu_flag: none}}", "site.yaml")
    whole.write("""
        rule work:
            output: "out"
            threads: 6
            resources: gpu=1
            shell: "srun sh -c 'scontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID' > {output}"
    """)
    whole.run(f"--gpuhpc-site={site}")
    assert "CPUs=6 " in whole.read("out")


def test_no_rank_opens_an_input_or_a_checkpoint_that_its_program_does_not(lab):
    lab.write("", "data")
    lab.write(f"""
        rule wide:
            input: "data"
            output: touch("out")
            resources: gpu=4, nodes=2, tasks=4
            shell: "ln -s $PWD/data $GPUHPC_CHECKPOINT_DIR; touch ready; {until("go")}; "
                   "srun true; touch ran; {until("end")}"
    """)
    run = lab.start()
    run.wait_for(lambda: lab.has("ready"))
    libc, in_open = ctypes.CDLL(None), 0x20
    with open(libc.inotify_init(), "rb") as opened:
        assert (
            libc.inotify_add_watch(opened.fileno(), os.fsencode(lab.folder / "data"), in_open) > 0
        )
        lab.touch("go")
        run.wait_for(lambda: lab.has("ran"))
        assert not select.select([opened], [], [], 0)[0]
    lab.touch("end")
    run.finish()
