"""Charges from Slurm's billing weights: discovered, checked, planned and reported."""

import json

import pytest
from harness import Workflow, wait_for

from snakemake_executor_plugin_gpuhpc.sandbox import Layout, Sandbox
from snakemake_executor_plugin_gpuhpc.slurm.gres import tres_amounts

pytestmark = pytest.mark.slurm
WEIGHTS = "CPU=1.5,Mem=0.75G,GRES/gpu=4,GRES/gpu:a100=20"
SNAKEFILE = """
    rule all:
        input: "cheap", "wide", "named"
    rule cheap:
        output: touch("cheap")
        resources: gpu=1, mem_mb=1024, runtime=60
        shell: "sleep 2"
    use rule cheap as wide with:
        output: touch("wide")
        threads: 7
    use rule cheap as named with:
        output: touch("named")
        resources: gpu_model="a100", mem_mb=1024, runtime=60
"""


@pytest.mark.parametrize(
    ("flags", "billing"),
    [
        ("MAX_TRES", {"cheap": 4, "wide": 10, "named": 20}),
        pytest.param("", {"cheap": 6, "wide": 15, "named": 26}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_plan_and_report_agree_with_sacct(tmp_path, flags, billing):
    layout = Layout(
        nodes=(
            "NodeName=a1 CPUs=16 RealMemory=64000 Gres=gpu:a100:2",
            "NodeName=b1 CPUs=16 RealMemory=64000 Gres=gpu:a40:2",
        ),
        partitions=(f'PartitionName=main Nodes=ALL Default=YES TRESBillingWeights="{WEIGHTS}"',),
        accounting=(*Layout.accounting, "modify qos normal set UsageFactor=0.5"),
        settings={
            "AccountingStorageTRES": "gres/gpu,gres/gpu:a100",
            "PriorityType": "priority/multifactor",
            "PriorityFlags": flags,
        },
    )
    with Sandbox(layout) as cluster:
        workflow = Workflow(tmp_path, cluster, "found")
        workflow.write(SNAKEFILE)

        def answer(*arguments):
            return json.loads(workflow.gpuhpc(*arguments, "--json").stdout)

        workflow.gpuhpc("init", "--discover", "--to=found")
        (plan,) = answer("plan", "--profile=found")["sites"]
        assert {r["rule"]: 2 * r["cost"]["at_most"] for r in plan["rules"]} == billing
        assert plan["cost_at_most"] == {"billing-hours": sum(billing.values()) / 2}

        workflow.run(profile="found")
        sacct = ["sacct", "-XnP", "--format=State,JobName,ElapsedRaw,AllocTRES"]
        wait_for(lambda: cluster.run(*sacct).count("COMPLETED") == 3)
        charged = {r["rule"]: r["charges"]["billing-hours"] for r in answer("report")["rules"]}
        for _, name, seconds, tres in (row.split("|") for row in cluster.run(*sacct).split()):
            rule, billed = name.partition(".")[0], int(tres_amounts(tres)["billing"])
            assert billed == billing[rule]
            assert charged[rule]["charged"] == pytest.approx(billed * int(seconds) / 7200, abs=1e-6)

        assert "sample job" not in workflow.gpuhpc("doctor", "--profile=found").stdout
        cluster.run("sacctmgr", "-i", "modify", "qos", "normal", "set", "UsageFactor=2")
        assert "a sample job costs" in workflow.gpuhpc("doctor", "--profile=found").stdout


@pytest.mark.slow
def test_a_job_waits_for_the_cheapest_gpu_unless_it_may_start_sooner(fresh_workflow_on, tmp_path):
    site = tmp_path / "site.yaml"
    site.write_text("""{format: 1, name: priced, nodes: {
        a40: {partition: a40, gpus: 1, count: 1, charges: {gpu: 1}},
        t4: {partition: t4, gpus: 1, count: 1, charges: {gpu: 2}}}}""")
    workflow = fresh_workflow_on(site)
    workflow.occupy("--partition=a40", "--gres=gpu:1")
    workflow.write(
        'rule one:\n  output: touch("one")\n  resources: gpu=1, runtime=5\n  shell: "true"'
    )
    workflow.run("--gpuhpc-start-sooner")
    workflow.start("--forceall").job_id()
    sooner, cheaper = workflow.submissions()
    assert "--partition=t4" in sooner and "--partition=a40" in cheaper
