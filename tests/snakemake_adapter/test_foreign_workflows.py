"""Workflows that were written for another cluster, or for another way of submitting."""

import re
import subprocess

from harness import LAB, killed_after, until


def rule(name, resources, needs=(), group=None):
    return (
        f'rule {name}:\n    input: {list(needs)}\n    output: touch("{name}")\n'
        f'    resources: {resources}\n    group: {group!r}\n    shell: ":"\n'
    )


def partitions_sent(lab):
    found = (re.search(r"job-name=(\w+)", call)[1] for call in lab.submissions())
    sent = (re.search(r"--partition=(\S+)", call) for call in lab.submissions())
    return {name: each and each[1] for name, each in zip(found, sent, strict=True)}


def queries(lab):
    return [call for call in lab.calls("scontrol") if "partition" in call]


def test_missing_partitions_are_told_first_and_real_ones_are_kept(fresh_workflow_on):
    lab = fresh_workflow_on(LAB)
    lab.cluster.run("scontrol", "create", "PartitionName=ours", "Nodes=ALL", "Hidden=YES")
    lab.wrap("scontrol")
    lab.write(
        rule("first", 'gpu=1, slurm_partition="ours"')
        + rule("brand", 'gpu="gpu:tesla:1", nvidia_gpu=1, slurm_partition="gpu"', ["first"])
        + rule("listed", 'gpu=1, slurm_extra="-p volta,requeue"', ["first"])
        + rule("extra", 'extra="--gpus=1"', ["first"])
        + rule("one", 'gpu=1, slurm_partition="gpu"', group="pair")
        + rule("two", 'gpu=1, slurm_partition="gpu-long"', ["one"], "pair")
        + rule("tidy", 'slurm_partition="saef"', ["two"], "pair")  # the GPU members decide
    )
    text = lab.run("brand", "listed", "extra", "tidy")
    sent = {"first": "ours", "brand": "safe", "listed": "requeue", "extra": "safe", "pair": "safe"}
    assert partitions_sent(lab) == sent and "tesla" not in str(lab.submissions())
    assert len(queries(lab)) == 1
    for said in (
        "rule brand: WARNING: this cluster has no partition gpu, so the profile places the job",
        "rule listed: WARNING: this cluster has no partition volta, so the job goes to requeue",
        "group pair: WARNING: this cluster has no partition gpu-long",
    ):
        assert text.count(said) == 1 and text.index(said) < text.index("is Slurm job")


def test_a_misspelt_partition_stops_the_run_before_its_first_job(lab):
    lab.write(rule("first", "gpu=1") + rule("late", 'gpu=1, slurm_partition="saef"', ["first"]))
    text = lab.run("late", code=1)
    assert "rule late: this cluster has no partition saef; did you mean safe?" in text
    assert not lab.submissions()


def test_slurm_is_not_asked_for_partitions_that_the_site_file_has(lab):
    lab.wrap("scontrol")
    lab.write(rule("work", 'gpu=1, slurm_partition="safe,requeue"'))
    lab.run()
    assert not queries(lab)


def test_a_query_that_fails_drops_no_partition(lab):
    lab.wrap("scontrol", "echo 'Unable to contact slurm controller' >&2; exit 1")
    lab.write(rule("a", 'gpu=1, slurm_partition="gpu"') + rule("b", 'slurm_partition="saef"'))
    text = lab.run("a", "b", "--keep-going", code=1)
    assert partitions_sent(lab) == {"a": "gpu", "b": "saef"} and len(queries(lab)) == 1
    assert text.count("sent without a check, because scontrol failed: Unable") == 1


def test_a_restart_whose_query_fails_keeps_the_job_that_the_profile_placed(lab):
    lab.write(f"""
        rule work:
            output: touch("out")
            resources: gpu=1, slurm_partition="gpu"
            shell: "echo x >> starts; {until("go")}"
    """)
    job = killed_after(lab, 1)
    lab.wrap("scontrol", "exit 1")
    run = lab.start()
    run.says(rf"attach.*\b{job}\b|\b{job}\b.*attach")
    lab.touch("go")
    run.finish()
    assert len(lab.submissions()) == 1


def test_snakemakes_default_memory_is_named_with_the_rules_that_get_it(lab):
    lab.write(rule("a", "gpu=0") + rule("b", "gpu=2", ["a"]) + rule("c", 'mem="2GB"'))
    text = lab.run("b", "c", "--default-resources", "tmpdir=/tmp")
    assert re.findall(r"gpuhpc: (.*): the memory is Snakemake's own default", text) == [
        "rule a, rule b"
    ]
    assert sum("--mem=1000M" in call for call in lab.submissions()) == 2


def test_a_group_whose_members_differ_in_gpu_memory_has_a_dry_run_and_a_real_one(lab):
    lab.write(rule("a", 'gpu_mem="10GB"', group="g") + rule("b", 'gpu_mem="20GB"', ["a"], "g"))
    lab.write(f"executor: gpuhpc\ngpuhpc-site: {LAB}\njobs: 1", "profile/config.yaml")
    assert "This was a dry-run" in lab.run("b", "--dry-run")
    argv = [*lab.snakemake, "b", "--dry-run", "--profile=profile"]
    subprocess.run(argv, cwd=lab.folder, env=lab.environment, check=True)
    assert not lab.submissions()
    lab.run("b")
    assert lab.has("b") and len(lab.submissions()) == 1
