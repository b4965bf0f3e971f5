"""A batch of jobs on a site where one submission can name only one GPU type."""

import re
from collections import Counter

import pytest
from harness import until

HOLD = 'if [[ "$1" == --parsable ]]; then set -- --hold "$@"; fi'


def sweep(workflow, jobs, resources):
    workflow.write(f"""
        rule all:
            input: expand("out{{i}}", i=range({jobs}))
        rule work:
            output: touch("out{{i}}")
            resources: {resources}
            shell: "echo $SLURMD_NODENAME >> starts; {until("go")}"
    """)


def types_queued(workflow, jobs, *flags):
    workflow.start(*flags).wait_for(lambda: len(workflow.queued()) == jobs, "all to be queued")
    asked = workflow.cluster.run("squeue", "-hr", "--states=PD", "--Format=tres-per-job:60")
    return Counter(re.findall(r"gpu:(\w+)", asked))


@pytest.mark.slow
def test_a_batch_fills_the_free_gpus_of_every_type_that_fits(workflow_on):
    workflow = workflow_on("icer")
    for gpus in (8, 6):
        workflow.occupy(f"--gpus=l40s:{gpus}", "--nodes=1")
    sweep(workflow, 5, 'gpu_model="h200,l40s"')
    workflow.wrap("sinfo")
    run = workflow.start()
    run.wait_for(lambda: len(workflow.lines("starts")) == 5, "all five to run at once")
    workflow.touch("go")
    run.finish()
    assert Counter(node[:4] for node in workflow.lines("starts")) == {"l40s": 2, "h200": 3}
    assert (len(workflow.submissions()), len(workflow.calls("sinfo"))) == (2, 1)


@pytest.mark.parametrize(
    ("sinfo", "shares"),
    [("", {"v100": 18, "l40s": 12}), ("exit 1", {"v100": 30})],
    ids=["by-size", "without-sinfo"],
)
def test_jobs_that_must_wait_are_shared_out(workflow_on, sinfo, shares):
    workflow = workflow_on("icer")
    workflow.wrap("sinfo", sinfo)
    workflow.wrap("sbatch", HOLD)
    sweep(workflow, 30, 'gpu=4, gpu_model="v100,l40s"')  # 6 and 4 of these run at once
    assert types_queued(workflow, 30) == shares


@pytest.mark.parametrize(
    ("jobs", "resources", "flags", "shares"),
    [
        (4, "mem_mb=400_000", [], {"l40s": 2, "h200": 2}),
        (6, "cpus_per_task=96", [], {"l40s": 4, "h200": 2}),
        (12, "", ["--gpuhpc-exclude=l40s-[2]"], {"l40s": 8, "h200": 4}),
    ],
    ids=["memory", "cores", "excluded"],
)
def test_room_is_what_the_jobs_can_really_use(workflow_on, jobs, resources, flags, shares):
    workflow = workflow_on("icer")
    workflow.wrap("sbatch", HOLD)
    sweep(workflow, jobs, f'gpu_model="h200,l40s", {resources}')
    assert types_queued(workflow, jobs, *flags) == shares


def test_jobs_of_more_kinds_than_may_be_probed_still_keep_off_full_nodes(workflow_on):
    workflow = workflow_on("icer")
    for _ in range(2):
        workflow.occupy("--gpus=l40s:8", "--nodes=1")
    workflow.wrap("sbatch", HOLD)
    sweep(workflow, 16, 'gpu_model="h200,l40s", mem_mb=lambda wildcards: 1000 + int(wildcards.i)')
    assert types_queued(workflow, 18) == {"h200": 16}


def test_a_type_that_sbatch_refuses_gives_way_to_another(workflow_on):
    workflow = workflow_on("icer")
    refusal = "Batch job submission failed: Requested node configuration is not available"
    is_real_l40s = '[[ "$1" == --parsable && "$*" == *=l40s:* ]]'
    workflow.wrap("sbatch", f'if {is_real_l40s}; then echo "{refusal}" >&2; exit 1; fi; {HOLD}')
    sweep(workflow, 3, 'gpu_model="h200,l40s"')
    assert types_queued(workflow, 3) == {"h200": 3}
