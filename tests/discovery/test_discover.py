"""Discovered profiles place real jobs, on the five sandboxes and on clusters written directly."""

import json

import pytest
from harness import Workflow

from snakemake_executor_plugin_gpuhpc.errors import RequestError
from snakemake_executor_plugin_gpuhpc.placement.place import place
from snakemake_executor_plugin_gpuhpc.resources.parse import read_request
from snakemake_executor_plugin_gpuhpc.sandbox import Layout, Sandbox
from snakemake_executor_plugin_gpuhpc.site.load import load_site

pytestmark = pytest.mark.slurm

GB = 1024

# Models by GRES type, with slices, shards and closed partitions; preemption by partition.
TYPED = Layout(
    nodes=(
        "NodeName=c1 CPUs=16 RealMemory=64000 MemSpecLimit=2000",
        "NodeName=n1 CPUs=32 RealMemory=256000 Gres=gpu:A100_80GB:4,shard:A100_80GB:16",
        "NodeName=n2 CPUs=32 RealMemory=256000 Gres=gpu:a100_3g.20gb:2,gpu:a100_1g.5gb:3",
        "NodeName=n3 CPUs=32 RealMemory=256000 Gres=gpu:tesla_v100:2,mps:200",
        "NodeName=n4 CPUs=32 RealMemory=256000 Gres=gpu:h100:2",
        "NodeName=n5 CPUs=32 RealMemory=256000 Gres=gpu:l40s:2",
    ),
    gres=(
        "NodeName=n1 Name=gpu Type=A100_80GB File=/dev/gpu[0-3]",
        "NodeName=n1 Name=shard Count=16",
        "NodeName=n2 Name=gpu Type=a100_3g.20gb File=/dev/gpu[0-1]",
        "NodeName=n2 Name=gpu Type=a100_1g.5gb File=/dev/gpu[2-4]",
        "NodeName=n3 Name=gpu Type=tesla_v100 File=/dev/gpu[0-1]",
        "NodeName=n3 Name=mps Count=200",
        "NodeName=n4 Name=gpu Type=h100 File=/dev/gpu[0-1]",
        "NodeName=n5 Name=gpu Type=l40s File=/dev/gpu[0-1]",
    ),
    partitions=(
        "PartitionName=cpu Nodes=c1 Default=YES MaxTime=2-0",
        "PartitionName=debug Nodes=n1 MaxTime=30 PreemptMode=OFF",
        "PartitionName=gpu Nodes=n[1-3] MaxTime=3-0 QOS=gpu-limits",
        "PartitionName=spare Nodes=n4 PreemptMode=CANCEL GraceTime=30",
        "PartitionName=owners Nodes=n4 Hidden=YES PriorityTier=9",
        "PartitionName=theirs Nodes=n4 AllowAccounts=others",
        "PartitionName=staff Nodes=n4 AllowGroups=daemon",
        "PartitionName=ours Nodes=n5 AllowAccounts=project",
    ),
    accounting=(
        "add qos gpu-limits MaxWall=1-0 MaxTRESPerUser=gres/gpu=3 MaxSubmitJobsPerUser=50",
        "add account lab,project,others",
        "add user {user} Account=lab,project DefaultAccount=lab",
    ),
    settings={
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "REQUEUE",
        "EnforcePartLimits": "NO",  # sbatch then accepts jobs that can never start
    },
    cluster="typed",
)

# Models by feature and by partition, preemption by QoS, and rules that no command shows.
FEATURED = Layout(
    nodes=(
        "NodeName=c1 CPUs=16 RealMemory=64000",
        "NodeName=n1 CPUs=16 RealMemory=128000 Gres=gpu:4 Features=ib,gpu_v100,vram32gb,skylake",
        "NodeName=n2 CPUs=16 RealMemory=128000 Gres=gpu:4 Features=ib,RTX2080Ti",
        "NodeName=n3 CPUs=16 RealMemory=128000 Gres=gpu:2",
        "NodeName=n4 CPUs=16 RealMemory=128000 Features=mi250x",
    ),
    partitions=(
        "PartitionName=batch Nodes=c1 Default=YES",
        "PartitionName=gpu Nodes=n[1-2] DenyQos=vip",
        "PartitionName=gpu-a40 Nodes=n3 AllowQos=long",
        "PartitionName=whole Nodes=n4 AllowQos=normal",
    ),
    accounting=(
        "add qos low MaxWall=7-0 PreemptMode=requeue GraceTime=20",
        "add qos long MaxWall=5-0",
        "add qos vip MaxWall=1:00:00",
        "modify qos normal set MaxWall=12:00:00 Preempt=low",
        "add account lab",
        "add user {user} Account=lab DefaultAccount=lab QOS=normal,long,low,vip DefaultQOS=normal",
    ),
    job_submit="""
        local function fault(job)
          local gpus = tonumber((job.tres_per_job or ""):match("(%d+)$")) or 0
          if job.tres_per_node then return "ask for GPUs with --gpus" end
          if job.time_limit == slurm.NO_VAL then return "name a time" end
          if job.min_mem_per_node then return "use --mem-per-cpu" end
          if (job.features or ""):find("|", 1, true) then return "one feature only" end
          if gpus > 0 and job.cpus_per_task > 3 * gpus then return "3 cores a GPU" end
        end
        function slurm_job_submit(job)
          if not fault(job) then return slurm.SUCCESS end
          slurm.log_user("%s", fault(job))
          return slurm.ERROR
        end
        function slurm_job_modify() return slurm.SUCCESS end
    """,
    settings={"PreemptType": "preempt/qos", "PreemptMode": "REQUEUE"},
    cluster="featured",
)


@pytest.fixture(scope="session")
def typed_cluster():
    with Sandbox(TYPED) as cluster:
        yield cluster


@pytest.fixture
def typed(typed_cluster, tmp_path):
    workflow = Workflow(tmp_path, typed_cluster, "typed")
    yield workflow
    workflow.close()


@pytest.fixture
def featured(tmp_path):
    with Sandbox(FEATURED) as cluster:
        workflow = Workflow(tmp_path, cluster, "featured")
        yield workflow
        workflow.close()


def discover(workflow, *arguments):
    result = workflow.gpuhpc("init", "--discover", "--to=found", "--json", *arguments)
    assert workflow.calls("sbatch") and not workflow.submissions()
    return load_site(workflow.folder / "found"), json.loads(result.stdout)


def where_jobs_ran(workflow, **resources_by_rule):
    """Run the rules, and return each one's node, number of GPUs and partition/QoS/account."""
    seen = "$SLURMD_NODENAME ${{CUDA_VISIBLE_DEVICES:--}} $SLURM_JOB_PARTITION/$SLURM_JOB_QOS"
    rules = [f"rule all:\n    input: {list(resources_by_rule)}\n    localrule: True\n"]
    for name, resources in resources_by_rule.items():
        rules.append(
            f"rule {name}:\n    output: '{name}'\n    threads: 8\n    resources: {resources}\n"
            f"    shell: 'echo {seen}/$SLURM_JOB_ACCOUNT > {{output}}'\n"
        )
    workflow.write("".join(rules))
    workflow.run(profile=workflow.folder / "found", poll=1)
    rows = {name: workflow.read(name).split() for name in resources_by_rule}
    return {
        name: (node, 0 if devices == "-" else len(devices.split(",")), route)
        for name, (node, devices, route) in rows.items()
    }


def assert_no_drift(workflow):
    report = json.loads(workflow.gpuhpc("doctor", "--profile=found", "--json").stdout)
    assert [each for each in report["findings"] if each["level"] != "ok"] == []


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        (
            "hyperion",
            {
                'gpu=1, gpu_model="a6000", runtime=2000': ("a6000-", 1, "general/long/"),
                'gpu=2, gpu_model="a100-sxm4"': ("a100-sxm4-", 2, "preemption-gpu/preemption-gpu/"),
            },
        ),
        (
            "accre",
            {
                'gpu=6, gpu_model="a4000"': ("a4000x8-", 6, "a4000x8/normal/accre_gpu_acc"),
                'gpu=1, gpu_model="pascal"': ("pascal-", 1, "pascal/normal/accre_gpu_acc"),
            },
        ),
        (
            "icer",
            {
                'gpu=5, gpu_model="v100"': ("v100-intel18-", 5, "main/normal/"),
                'gpu=1, gpu_mem="100GB", preemptible=True': ("h200-", 1, "main/scavenger/"),
            },
        ),
        (
            "uantwerp",
            {
                'gpu=2, gpu_manufacturer="amd"': ("mi100-", 2, "arcturus_gpu/normal/ap_example"),
                "mem_mb=500": ("cpu-", 0, "main/normal/ap_example"),
            },
        ),
    ],
)
@pytest.mark.first_case_in_ci
def test_a_discovered_profile_places_jobs(workflow_on, site, expected):
    workflow = workflow_on(site)
    discover(workflow)
    rules = {f"job{number}": resources for number, resources in enumerate(expected)}
    for name, (node, gpus, route) in where_jobs_ran(workflow, **rules).items():
        host, count, expected_route = expected[rules[name]]
        assert node.startswith(host) and gpus == count and route.startswith(expected_route)


def test_unknown_gpu_models_are_marked_and_work_once_set(workflow_on):
    workflow = workflow_on("racc2")
    site, _ = discover(workflow)
    assert site.routes["gpuscavenger"].preemptible
    text = workflow.read("found/site.yaml")
    assert "# CHECK: Slurm does not name the GPU in racc2-gpu-1; set model" in text
    named = text.replace("model: gpuscavenger\n    gpus: 2", "model: h100\n    gpus: 2")
    workflow.write(named, "found/site.yaml")
    seen = where_jobs_ran(workflow, one='gpu=1, gpu_model="h100"', four="gpu=4")
    assert seen["one"] == ("racc2-gpu-1", 1, "gpuscavenger/normal/sandbox")
    assert seen["four"][:2] in {("racc2-gpu-2", 4), ("racc2-gpu-3", 4)}


@pytest.mark.slow
def test_models_by_type_with_slices_and_closed_partitions(typed):
    site, report = discover(typed)
    assert {n.gres_type: (n.gpus, n.memory_mib // GB) for n in site.nodes.values()} == {
        "A100_80GB": (4, 80),
        "a100_3g.20gb": (2, 20),
        "a100_1g.5gb": (3, 5),
        "tesla_v100": (2, 16),
        "h100": (2, 80),
        "l40s": (2, 48),
    }
    assert list(site.routes) == ["gpu", "ours", "spare", "debug"]
    gpu, spare = site.routes["gpu"], site.routes["spare"]
    # It inherits PreemptMode=REQUEUE, but nothing outranks it.
    assert (gpu.max_time, gpu.max_gpus, gpu.max_submit, gpu.preemptible) == (1440, 3, 50, False)
    assert (spare.preemptible, spare.on_preemption, spare.grace_time) == (True, "cancel", 30)
    assert site.cpu_routes["cpu"].max_ram == 62000
    left_out = "\n".join(report["left_out"])
    for reason in (
        "owners: it is hidden",
        "staff: the partition is only for the groups daemon",
        "theirs",
    ):
        assert f"partition {reason}" in left_out
    assert any("nodes.v100: 16 GB is this model's smallest" in line for line in report["check"])
    assert any("routes.ours: it charges account project" in line for line in report["check"])

    assert where_jobs_ran(
        typed,
        big='gpu=3, gpu_mem="60GB"',
        piece='gpu=1, gpu_model="a100_3g.20gb"',
        spare='gpu=2, gpu_model="h100"',
        ours='gpu=1, gpu_model="l40s", slurm_partition="ours"',
    ) == {
        "big": ("n1", 3, "gpu/normal/lab"),
        "piece": ("n2", 1, "gpu/normal/lab"),
        "spare": ("n4", 2, "spare/normal/lab"),
        "ours": ("n5", 1, "ours/normal/project"),
    }
    any_gpu = place(read_request({"gpu": 1}), site)
    assert {each.model for each in any_gpu} == {"tesla_v100", "A100_80GB"}
    with pytest.raises(RequestError, match=r"gpu=4.* does not fit"):
        place(read_request({"gpu": 4, "runtime": 60}), site)
    assert_no_drift(typed)


@pytest.mark.slow
def test_models_by_feature_and_partition_with_hidden_rules(featured):
    site, _ = discover(featured)
    dialect = site.dialect
    assert (dialect.gpu_flag, dialect.memory_flag) == ("gpus", "mem-per-cpu")
    assert not dialect.or_constraints
    assert site.routes["gpu"].qos_by_time == {"normal": 720, "long": 7200}
    assert [name for name, route in site.routes.items() if route.preemptible] == ["gpu-low"]
    assert (site.nodes["v100"].max_cores_per_gpu, site.nodes["v100"].cpu_arch) == (3, "skylake")
    assert where_jobs_ran(
        featured,
        big='gpu=2, gpu_mem="30GB", gpu_model="v100", mem_mb=3000, runtime=1000',
        cheap='gpu=1, gpu_model="rtx2080ti", preemptible=True',
        named='gpu=2, gpu_model="a40"',
        whole='gpu=1, gpu_manufacturer="amd"',
    ) == {
        "big": ("n1", 2, "gpu/long/lab"),
        "cheap": ("n2", 1, "gpu/low/lab"),
        "named": ("n3", 2, "gpu-a40/long/lab"),
        "whole": ("n4", 0, "whole/normal/lab"),
    }
    assert_no_drift(featured)


@pytest.mark.slow
def test_a_site_that_refuses_core_counts_and_gives_default_cores(workflow_on):
    workflow = workflow_on("archer2")
    site, _ = discover(workflow)
    assert (site.dialect.task_flag, site.dialect.cpu_flag) == ("none", "none")
    assert [route.qos for route in site.routes.values()] == ["gpu-shd", "gpu-exc"]
    assert_no_drift(workflow)


@pytest.mark.slow
def test_without_sacctmgr_and_sacct_the_rest_is_still_learned(typed):
    for command in ("sacctmgr", "sacct"):
        typed.wrap(command, "echo 'You are not running a supported plugin' >&2; exit 1")
    site, report = discover(typed, "--account=lab")
    assert "QoS limits are unknown: sacctmgr failed: You are not" in report["check"][0]
    assert list(site.routes) == ["gpu", "spare", "debug"]
    assert (site.routes["gpu"].max_time, site.accounting) == (3 * 1440, False)
    assert where_jobs_ran(typed, job='gpu=2, gpu_model="v100"') == {
        "job": ("n3", 2, "gpu/normal/lab")
    }


def test_a_full_queue_or_a_drained_node_loses_no_route(typed):
    full = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"
    typed.wrap("sbatch", f'if [[ "$*" == *spare* ]]; then {full}; fi')
    typed.cluster.run("scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=new fan")
    try:
        site, report = discover(typed)
    finally:
        typed.cluster.run("scontrol", "update", "NodeName=n3", "State=RESUME")
    assert "v100" in site.routes["gpu"].nodes and site.routes["spare"].nodes == ("h100",)
    assert "routes.spare: not tested: QOSMaxSubmitJobPerUserLimit" in report["check"]
    assert "nodes.v100: not tested: all of these nodes are out of service" in report["check"]


def test_nothing_is_written_for_an_account_that_no_partition_accepts(typed):
    error = typed.gpuhpc("init", "--discover", "--to=found", "--account=others", code=2).stderr
    assert "no partition accepts your jobs" in error and "cannot charge account others" in error
    assert not typed.has("found")


# ARM nodes, GPUs that only a name shows, scratch, GPU memory as a GRES, and rarer limits.
SPECIAL = Layout(
    nodes=(
        "NodeName=c1 CPUs=16 RealMemory=64000 Gres=lscratch:800",
        "NodeName=c2 CPUs=16 RealMemory=640000 Gres=lscratch:800",
        "NodeName=n1 CPUs=16 RealMemory=64000 Features=x86 "
        "Gres=gpu:a40:2,shard:a40:8,lscratch:800,min-vram:no_consume:48G",
        "NodeName=n2 CPUs=16 RealMemory=64000 Features=aarch64 "
        "Gres=gpu:h100:1,lscratch:800,min-vram:no_consume:96G",
        "NodeName=n3 CPUs=16 RealMemory=64000 Features=v100 Gres=lscratch:800",
        "NodeName=n4 CPUs=16 RealMemory=64000 Gres=lscratch:800",
    ),
    partitions=(
        "PartitionName=batch Nodes=c1,n3 Default=YES MaxMemPerCPU=4000",
        "PartitionName=big Nodes=c2 QOS=big",
        "PartitionName=gpu Nodes=n[1-2] QOS=hours",
        "PartitionName=gpu-t4 Nodes=n4 OverSubscribe=EXCLUSIVE",
    ),
    accounting=(
        "add qos big MinTRESPerJob=mem=100G Flags=DenyOnLimit",
        "add qos hours MaxTRESMinsPerJob=gres/gpu=720 Flags=DenyOnLimit",
        "add account lab",
        "add user {user} Account=lab",
    ),
    cluster="special",
)


@pytest.mark.slow
def test_special_nodes_scratch_and_rarer_limits(tmp_path):
    with Sandbox(SPECIAL) as cluster:
        workflow = Workflow(tmp_path, cluster, "special")
        workflow.gpuhpc("init", "--discover", "--to=found")
        site = load_site(workflow.folder / "found")
        assert json.loads(workflow.gpuhpc("doctor", "--profile=found", "--json").stdout)["ok"]
        text = workflow.read("found/site.yaml")
        workflow.write(text.replace("cpu_arch: aarch64", "cpu_arch: icelake"), "found/site.yaml")
        assert (
            "its nodes are aarch64" in workflow.gpuhpc("doctor", "--profile=found", code=1).stdout
        )

    def options(**rule):
        return place(read_request(rule), site)[0].options

    assert site.nodes.keys() == {"a40", "h100", "v100", "t4"} and site.nodes["a40"].shares == {
        "shard": 4
    }
    assert site.is_on_request(site.nodes["h100"]) and site.routes["gpu-t4"].whole_nodes
    assert site.routes["gpu"].max_total_time == {"gpu": 720}
    assert "--gres=gpu:a40:1,min-vram:40g,lscratch:2" in options(gpu_mem="40GB", disk_mb=2000)
    assert {"--partition=batch", "--constraint=v100", "--exclusive"} <= set(
        options(gpu_model="v100")
    )
    assert "--cpus-per-task=3" in options(mem_mb=12_000)
    assert {"--partition=big", "--mem=102400M"} <= set(options(mem_mb=70_000))
