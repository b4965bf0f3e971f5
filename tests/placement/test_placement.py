"""What each resource means, what cannot be, and job shapes in each dialect."""
# ruff: noqa: C408 (dict(gpu=1) reads as a rule does)

import pytest
from placing import by_name, meaning, placed, placements, refusal, sent, shipped, site_from

from snakemake_executor_plugin_gpuhpc.errors import RequestError
from snakemake_executor_plugin_gpuhpc.placement.candidates import find_candidates
from snakemake_executor_plugin_gpuhpc.placement.constraints import Reason, check_constraints
from snakemake_executor_plugin_gpuhpc.placement.place import place
from snakemake_executor_plugin_gpuhpc.resources.parse import read_request
from snakemake_executor_plugin_gpuhpc.resources.request import Request
from snakemake_executor_plugin_gpuhpc.site.load import load_site

ABSENT = None


@pytest.mark.parametrize(
    ("site", "rule", "expected"),
    [
        ("hyperion", {}, {"partition": "general", "gres": ABSENT, "constraint": ABSENT}),
        ("accre", dict(gpu=0, gpu_model="a6000"), {"partition": ABSENT, "gres": ABSENT}),
        *(
            ("hyperion", dict(gpu_model=model), {"gres": "gpu:1", "constraint": "rtx3090"})
            for model in (3090, "RTX 3090", "rtx-3090", "NVIDIA GeForce RTX 3090")
        ),
        ("hyperion", dict(gpu_model="a6000,a100"), {"constraint": "a6000|a100-pcie"}),
        ("hyperion", dict(gpu=2, gpu_model="a6000|a100"), {"constraint": "a100-pcie"}),
        ("hyperion", dict(gpu=1, gpu_model=""), {"constraint": ABSENT}),
        ("hyperion", dict(gpu="gpu:tesla:1"), {"gres": "gpu:1", "constraint": ABSENT}),
        ("hyperion", dict(gpu="gpu:tesla:1", nvidia_gpu=1), {"constraint": ABSENT}),
        (
            "hyperion",
            dict(gpu="gpu:tesla:1", nvidia_gpu=1, slurm_partition="own"),
            {"partition": "own", "gres": "gpu:1", "constraint": ABSENT, "exclude": ABSENT},
        ),
        ("icer", dict(gpu="gpu:tesla:1", slurm_partition="own"), {"gpus": "tesla:1"}),
        ("hyperion", dict(gpu_mem="40GB"), {"constraint": "a6000"}),
        ("hyperion", dict(gpu_mem="80GB"), {"constraint": "a100-pcie"}),
        ("hyperion", dict(gpu_mem="80GiB"), {"constraint": "a100-pcie"}),
        ("hyperion", dict(gpu_mem_mb=80_000), {"constraint": "a100-pcie"}),
        ("icer", dict(gpu_model="a100", gpu_mem="41GB"), {"constraint": "NOAUTO:nal"}),
        ("uantwerp", dict(gpu_mem="20GB"), {"partition": "ampere_gpu"}),
        ("uantwerp", dict(gpu_manufacturer="amd"), {"partition": "arcturus_gpu"}),
        ("uantwerp", dict(gpu=1, slurm_partition="arcturus_gpu"), {"partition": "arcturus_gpu"}),
        ("icer", dict(gpu=1, preemptible=True), {"qos": "scavenger"}),
        ("icer", dict(gpu=1, preemptible=False), {"qos": ABSENT}),
        ("hyperion", dict(gpu_model="a100", preemptible=True), {"partition": "preemption-gpu"}),
        ("accre", dict(gpu=1, gpu_model="titanxp", threads=8), {"cpus-per-task": "2"}),
        ("accre", dict(gpu=1, threads=8, cpus_per_task=4), {"cpus-per-task": "4"}),
        ("icer", dict(gpu=2, cpus_per_gpu=3), {"cpus-per-gpu": "3", "cpus-per-task": ABSENT}),
        (
            "icer",
            dict(gpu=1, mem_mb=100, mem_mb_per_gpu=900),
            {"mem-per-gpu": "900M", "mem": ABSENT},
        ),
        (
            "icer",
            dict(threads=2, mem_mb=900, mem_mb_per_cpu=100),
            {"mem": "900M", "mem-per-cpu": ABSENT},
        ),
        ("icer", dict(threads=2, mem_mb_per_cpu=900), {"mem-per-cpu": "900M", "mem": ABSENT}),
        ("icer", dict(slurm_extra="--mem=0"), {"mem": "0"}),
        ("hyperion", dict(gpu=1, runtime=1440), {"qos": "regular", "time": "1440"}),
        ("hyperion", dict(gpu=1, runtime=1441), {"qos": "long"}),
        ("hyperion", dict(runtime="8d"), {"qos": "xlong"}),
        ("hyperion", dict(gpu=1, qos="own", runtime="30d"), {"qos": "own"}),
        ("uantwerp", dict(gpu=1, runtime="3d", resumable=True), {"time": "1440"}),
        ("icer", dict(gpu="a100:9", slurm_partition="own"), {"partition": "own", "gpus": "a100:9"}),
        ("icer", dict(gpu="b200:1", slurm_partition="own"), {"gpus": "b200:1"}),
        ("hyperion", dict(gpu_model="a6000", constraint="ib"), {"constraint": "ib&a6000"}),
        ("hyperion", dict(gpu_model="a6000", constraint="x|y"), {"constraint": "(x|y)&a6000"}),
        ("hyperion", dict(gpu_model="a6000", constraint="a6000"), {"constraint": "a6000"}),
        ("icer", dict(gpu_model="a100-80gb", constraint="ib"), {"constraint": "NOAUTO:ib&nal"}),
        ("accre", dict(gpu=3, constraint="a6000"), {"partition": "a6000x4", "constraint": ABSENT}),
        ("icer", dict(gpu="a100:1", constraint="a100"), {"gpus": "a100:1", "constraint": ABSENT}),
        ("hyperion", dict(gres="gpu:1,lscratch:50"), {"gres": "gpu:1,lscratch:50"}),
        ("uantwerp", dict(gres="gpu:1,tmp:10G"), {"gpus": "1", "gres": "tmp:10G"}),
        ("accre", dict(gpu=1, slurm_partition="turing,pascal"), {"partition": "turing,pascal"}),
        (
            "accre",
            dict(gpu=1, cpus_per_task=8, slurm_partition="turing,pascal"),
            {"partition": "turing"},
        ),
        ("mila", dict(gpu=1, slurm_partition="main,long"), {"partition": "long,main"}),
        ("icer", dict(slurm_extra="--no-requeue"), {"requeue": ABSENT, "no-requeue": ""}),
    ],
)
def test_resources_become_sbatch_options(site, rule, expected):
    options = sent(site, **rule)
    assert {name: options.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("site", "rule", "words"),
    [
        ("racc2", dict(gpu=1), "only the preemptible gpuscavenger route fits"),
        ("accre", dict(gpu=1, preemptible=True), "no preemptible route fits"),
        ("accre", dict(gpu_model="titanxp", threads=8), "threads lowered from 8 to 2"),
        ("uantwerp", dict(gpu=1, runtime="3d", resumable=True), "slices of 1 d"),
        ("accre", dict(gpu_model="h100", slurm_partition="own"), "does not say which GPUs"),
        ("icer", dict(gpu="tesla:1"), "tesla is a brand"),
    ],
)
def test_a_placement_notes_what_the_user_may_not_expect(site, rule, words):
    (note,) = placed(site, **rule).notes
    assert words in note


@pytest.mark.parametrize(
    ("site", "rule", "words"),
    [
        ("hyperion", dict(gpu_model="a600"), ["it has no a600", "nearest: a6000"]),
        ("hyperion", dict(gpu_model="a100-40gb"), ["it has no a100-40gb"]),
        ("hyperion", dict(gpu_manufacturer="amd"), ["it has no amd GPU"]),
        ("hyperion", dict(gpu=1, runtime="9d"), ["allows 8 d", "runtime=11520", "resumable=True"]),
        ("hyperion", dict(gpu_model="rtx3090", cpu_arch="icelake"), ["cascadelake CPUs"]),
        (
            "hyperion",
            dict(gpu_model="a100-sxm4", preemptible=False),
            ["only the preemptible", "gpu=4"],
        ),
        ("hyperion", dict(gres="gpu:a6000:2"), ["gpu=2, nodes=2, tasks=2 in place of"]),
        ("accre", dict(gpu_mem="80GB"), ["48 GB for each GPU", "with a lower gpu_mem"]),
        (
            "accre",
            dict(gpu_model="titanxp", cpus_per_task=3),
            ["allow 2 cores with 1 GPU", "use threads"],
        ),
        ("accre", dict(gpu_model="titanxp", tasks=2, cpus_per_gpu=3), ["allow 2 cores"]),
        ("accre", dict(gpu=1, mem_mb=600_000), ["ask for less memory"]),
        ("accre", dict(gpu_model="a6000", slurm_partition="turing"), ["leave out slurm_partition"]),
        ("accre", dict(gpu_model="a6000", constraint="a4000"), ["name different GPU models"]),
        ("accre", dict(cpu_arch="icelake"), ["cannot select that CPU"]),
        ("uantwerp", dict(gpu=8, gpu_model="a100", nodes=2), ["it has 1 a100 node"]),
        ("racc2", dict(gpu=1, preemptible=False), ["your group's own slurm_partition"]),
        ("racc2", dict(gpu=2, gpu_model="l40s", nodes=2), ["allows 1 node", "use nodes=1"]),
        ("lumi", dict(nvidia_gpu=1), ["it has no nvidia GPU", 'gpu_manufacturer="amd"']),
    ],
)
def test_a_refusal_gives_the_reason_and_advice(site, rule, words):
    message = refusal(site, **rule)
    assert [word for word in words if word not in message] == [], message


def test_a_refusal_says_what_why_and_what_would_work():
    assert refusal("hyperion", gpu=2, gpu_model="a6000").splitlines() == [
        'gpu=2, gpu_model="a6000" does not fit hyperion: its a6000 nodes hold 1 GPU each.',
        '  On one node:  gpu_model="rtx3090" (2 per node, 24 GB) '
        'or "a100-pcie" (8 per node, 80 GB)',
        "  Across nodes: add nodes=2, if the program can use several",
    ]


def test_fewer_nodes_are_suggested_only_if_the_job_fits_with_fewer_tasks_too():
    rule = dict(gpu=2, mem_mb_per_cpu=20_000)
    assert "does not fit" in refusal("archer2", nodes=1, **rule)
    assert "nodes=1" not in refusal("archer2", nodes=2, **rule)


def test_a_rejection_has_a_typed_reason_and_the_limit():
    request = Request(gpus=2, models=("a6000",))
    candidates = find_candidates(request, shipped("hyperion"))
    allocations, rejections = check_constraints(request, shipped("hyperion"), candidates.wanted)
    assert not allocations
    assert {(each.reason, each.limit) for each in rejections} == {(Reason.MAX_GPUS_PER_NODE, 1)}


LAYOUTS = {
    "one task": (dict(gpu=2), 1, 1),
    "a task a node": (dict(gpu=4, nodes=2), 2, 2),
    "a task a GPU": (dict(nodes=2, tasks_per_node=2, gpus_per_task=1), 2, 4),
}


@pytest.mark.parametrize(
    ("site", "flags"),
    [
        ("hyperion", ["gres=gpu:2"] * 3),
        ("accre", ["gres=gpu:2"] * 3),
        ("icer", ["gpus=v100:2", "gpus-per-node=v100:2", "gpus-per-task=v100:1"]),
        ("uantwerp", ["gpus=2", "gpus-per-node=2", "gpus-per-task=1"]),
        ("accre-batch-gpu", ["gres=gpu:nvidia_rtx_a4000:2"] * 3),
        ("kuleuven-wice", ["gpus-per-node=2"] * 3),
        ("lumi", ["gpus-per-node=2"] * 3),
        ("mila", ["gres=gpu:2"] * 3),
    ],
)
def test_layouts_in_each_dialect(site, flags):
    for flag, (rule, nodes, tasks) in zip(flags, LAYOUTS.values(), strict=True):
        placement = placed(site, **rule)
        shape = meaning(placement.options)
        assert {f"--{flag}", f"--nodes={nodes}"} <= set(placement.options)
        assert (shape["gpus"], shape["tasks"]) == (2 * nodes, tasks)
        bound = dict(placement.environment).get("SLURM_GPU_BIND")
        assert bound == ("per_task:1" if "gpus_per_task" in rule else None)


def test_mpi_tasks_without_gpus_may_spread():
    options = sent("icer", mpi="srun", tasks=500)
    assert (options["ntasks"], options.get("nodes")) == ("500", None)


def test_the_account_comes_from_the_rule_or_else_from_the_cpu_or_gpu_default():
    def account(request):
        first, *_ = place(request, shipped("accre"), lambda gpu, _: "gpu_acc" if gpu else "cpu")
        return by_name(first.options)["account"]

    requests = (Request(), Request(gpus=1), Request(gpus=1, account="own"))
    assert list(map(account, requests)) == ["cpu", "gpu_acc", "own"]


def test_every_suitable_partition_is_offered_and_each_can_be_tried_alone():
    found = {p.partition: p.is_fallback for p in placements("accre", gpu_model="a6000")}
    assert found == {"a6000x2,a6000x4": False, "a6000x2": True, "a6000x4": True}


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        ("memory_flag: mem-per-cpu", {"mem-per-cpu": "4000M", "mem": ABSENT}),
        ("memory_flag: none, cpu_flag: none", {"mem": ABSENT, "cpus-per-task": ABSENT}),
        ("cpu_flag: cpus-per-gpu", {"cpus-per-gpu": "4", "cpus-per-task": ABSENT}),
        ("requeue: no, export: omit", {"no-requeue": "", "export": ABSENT}),
        ("options: --gpu_cmode=shared", {"gpu_cmode": "shared"}),
    ],
)
def test_a_site_requires_or_forbids_flags(tmp_path, dialect, expected):
    site = site_from(tmp_path, f"format: 1\nname: x\nnodes: {{t4: }}\ndialect: {{{dialect}}}")
    options = sent(site, gpu=2, mem_mb=32000, threads=8)
    assert {name: options.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    "name", ["nvidia_h100_nvl_1g.12gb", "a100-80gb", "v100-32", "tesla", "Odd"]
)
def test_any_type_that_the_site_declares_is_accepted(tmp_path, name):
    site = site_from(tmp_path, f"format: 1\nname: x\nnodes: {{{name}: {{gres_type: {name}}}}}")
    assert sent(site, gpu_model=name.lower())["gres"] == f"gpu:{name}:1"


def test_classes_that_only_size_tells_apart_are_left_to_slurm(tmp_path):
    nodes = "{thin: {model: t4, ram: 64G}, fat: {model: t4, ram: 512G}}"
    site = site_from(tmp_path, f"format: 1\nname: x\nnodes: {nodes}")
    assert placed(site, gpu=1, mem_mb=100_000).node_classes == ("fat",)


def test_a_model_that_nothing_selects_is_refused(tmp_path):
    site = site_from(tmp_path, "format: 1\nname: x\nnodes: {t4: , a100: }")
    assert "no way to select its a100 nodes" in refusal(site, gpu_model="a100")


def test_a_refusal_names_each_routes_own_limit(tmp_path):
    path = tmp_path / "site.yaml"
    path.write_text(
        "format: 1\nname: x\nnodes: {a100: {gpus: 4}}\nroutes:\n"
        "  main: {partition: main, max_gpus: 3}\n  debug: {partition: debug, max_time: 30m}\n"
    )
    with pytest.raises(RequestError, match=r"main route allows 3 GPUs.*debug route allows 30 min"):
        place(read_request({"gpu": 4, "runtime": 60}), load_site(path))


@pytest.mark.parametrize("base", ["racc2", "accre", "uantwerp"])
@pytest.mark.parametrize("named", ["[ours, spare]", "'ours, spare'"])
def test_a_groups_own_nodes_are_reached_only_by_its_own_route(tmp_path, base, named):
    path = tmp_path / "site.yaml"
    path.write_text(
        f"format: 1\nextends: {base}\n"
        "nodes: {ours: {model: h200, gpus: 4}, spare: {model: b200}}\n"
        f"routes: {{ours: {{partition: ours, nodes: {named}, max_time: 12h}}}}"
    )
    site = load_site(path)
    with pytest.raises(RequestError, match="ours route allows 12 h"):
        place(read_request({"gpu_model": "h200", "runtime": 1200}), site)
    for node in shipped(base).nodes.values():
        request = read_request({"gpu_model": node.model})
        assert place(request, site) == place(request, shipped(base))


def test_classes_with_the_same_gpu_make_up_a_jobs_nodes_together(tmp_path):
    site = site_from(
        tmp_path,
        """
        format: 1
        name: x
        nodes:
          small: {model: a100, gres_type: a100, gpus: 4, count: 1, ram: 100GB, cores: 16}
          large: {model: a100, gres_type: a100, gpus: 4, count: 1, ram: 500GB}
          v100: {gres_type: v100, gpus: 4, count: 1}
        """,
    )
    (only,) = placements(site, gpu=8, nodes=2)
    assert only.node_classes == ("small", "large") and "--gres=gpu:a100:4" in only.options
    assert sent(site, gpu=8, nodes=2, threads=32)["cpus-per-task"] == "16"
    assert "it has 1 small node" in refusal(site, gpu=12, nodes=3)
    assert "does not fit" in refusal(site, gpu=8, nodes=2, mem_mb=200_000)


@pytest.mark.parametrize(
    ("rule", "gres", "cores"),
    [
        # There are only two DGX nodes.
        (dict(gpu=3, nodes=3, gpu_model="a100"), "gpu:a100l:1", "64"),
        # With all of a DGX node's 128 cores, the job would need more memory than the node has.
        (dict(gpu=2, gpu_model="a100-40gb", mem_mb_per_cpu=10_000), "gpu:a100:2", "48"),
    ],
)
def test_larger_nodes_with_the_same_gpu_need_not_be_excluded(rule, gres, cores):
    """Nothing tells Mila's plain A100 nodes from its DGX nodes, and either can run the job."""
    options = sent("mila", threads=200, **rule)
    assert (options["gres"], options["cpus-per-task"]) == (gres, cores)
    assert not options.keys() & {"constraint", "exclude"}


def test_a_model_in_a_list_keeps_all_of_its_node_classes():
    found = placements("mila", gpu=2, gpu_model="v100,a6000")
    assert {name for each in found for name in each.node_classes} == {"v100", "v100-dgx", "a6000"}


def test_a_route_that_cannot_select_the_model_is_passed_over(tmp_path):
    site = site_from(
        tmp_path,
        "format: 1\nextends: racc2\nnodes: {ours: {model: h200}}\n"
        "routes: {ours: {partition: met, nodes: [ours, l40s]}}",
    )
    assert sent(site, gpu_model="l40s")["partition"] == "gpuscavenger"


def test_of_equal_routes_a_rule_with_no_runtime_takes_the_longest(tmp_path):
    site = site_from(
        tmp_path,
        "format: 1\nname: x\nnodes: {t4: }\nroutes:\n"
        "  short: {partition: short, max_time: 2h, rank: 1}\n"
        "  long: {partition: long, max_time: 2d, rank: 1}",
    )
    assert [each.partition for each in placements(site, gpu=1)] == ["long"]
    assert [each.partition for each in placements(site, gpu=1, runtime=9)] == ["short", "long"]


def test_a_gpu_partition_for_a_cpu_job_is_noted():
    (note,) = placed("uantwerp", gpu=0, slurm_partition="ampere_gpu").notes
    assert note == "the site file has partition ampere_gpu only for jobs with GPUs"
