"""A resource that asks for hardware is understood or refused, and a mere counter is left alone."""
# ruff: noqa: C408 (dict(gpu=1) reads as a rule does)

import re

import pytest
from harness import SHIPPED_SITES
from placing import placed, refusal, sent, shipped, site_from

from snakemake_executor_plugin_gpuhpc.errors import RequestError
from snakemake_executor_plugin_gpuhpc.placement.candidates import has_wanted_gpu
from snakemake_executor_plugin_gpuhpc.resources.parse import read_request
from snakemake_executor_plugin_gpuhpc.resources.request import Request
from snakemake_executor_plugin_gpuhpc.site.catalogue import identify


def each(names, value):
    return [{name: value} for name in names.split()]


def error_of(resources, **options):
    with pytest.raises(RequestError) as caught:
        read_request(resources, **options)
    return str(caught.value)


SAME = [
    (
        Request(gpus=2),
        *each("num_gpus n_gpu ngpus gpu_count GPU slurm_gpus request_gpus cuda accelerator", 2),
        *each("slurm_gres GRES", "gpu:2"),
        *each("extra gres gpu gpu_opts cluster_args slurm_args", "--gres=gpu:2"),
        *(dict(gres=text) for text in ("gpu=2", "gres/gpu=2", "gres=gpu:2", "gpus:2", "-G 2")),
        dict(num_gpus="2"),
        dict(slurm="gres=gpu:2"),
        dict(slurm="gpus=2"),
        dict(gpu=2, use_gpu=True),
        dict(gpu=2, extra="--gpus=2"),
    ),
    (Request(gpus=1), *each("use_gpu needs_gpu cuda", True), dict(accelerator="gpu")),
    (
        Request(gpus=1, models=("a100",)),
        *each("gres slurm_gpus", "a100:1"),
        dict(gres="--gres=gpu:a100:1"),
        dict(gres="gpu:a100=1"),
        dict(gpu_name="a100"),
    ),
    (Request(gpus=2, qos="q"), dict(slurm="gres=gpu:2 qos=q")),
    (Request(gpus=1, gpu_mem_mib=40960), *each("gpu_mem_gb vram_gb", 40), dict(vram="40G")),
    (Request(), *each("num_gpus use_gpu cuda hours cores", 0), dict(accelerator="cpu")),
    (Request(threads=8), *each("cores cpu cpus ncpus n_cores threads", 8)),
    (
        Request(minutes=120),
        *each("hours time_h walltime_hours", 2),
        *each("wall_time time_limit slurm_time runtime_min minutes", 120),
        *each("wall_time walltime runtime", "2:00:00"),
        dict(runtime="1h60m"),
        dict(slurm_extra="--time=120:00"),
    ),
    (Request(mem_mib=8192), *each("mem_gb mem_gib memory_gb", 8), *each("memory slurm_mem", "8G")),
    (Request(mem_mib=32), dict(mem="32MB"), dict(slurm_extra="--mem=32M")),
    (Request(mem_per_cpu_mib=4096), dict(mem_per_cpu="4GB"), dict(mem_gb_per_cpu=4)),
]


@pytest.mark.parametrize(("expected", "resources"), [(row[0], r) for row in SAME for r in row[1:]])
def test_a_plain_meaning_is_understood(expected, resources):
    request = read_request(resources)
    assert (request, request.notes) == (expected, ())


@pytest.mark.parametrize(
    "resources",
    [
        *each("gpu_jobs gpu_slots amd_gpu a100 coproc_v100 cuda_devices", 1),
        *each("gpu_id cuda_device", 0),
        *each("device queue lsf_queue slurm_partition partition qos constraint", "gpu"),
        *each("cpus_per_gpu tasks_per_gpu", 2),
        dict(device="cuda:0"),
        dict(constraint="ib&a100"),
        dict(lsf_extra="-gpu num=1:j_exclusive=yes"),
        dict(pbs="-l select=1:ncpus=4:ngpus=2"),
        dict(sge_extra="-l gpu_card=1"),
        dict(options="--gpus-per-node=4"),
        dict(extra="--gpus=1 --job-name=x"),
        dict(slurm="gres=gpu:1 output=x"),
        dict(gres="nvidia:1"),
        dict(slurm_extra="--gpu-bind=closest"),
    ],
    ids=str,
)
def test_any_other_wish_for_a_gpu_is_refused_with_the_line_to_add(resources):
    line = re.search(r"Add to the rule's resources: (.*)\. If", error_of(resources))[1]
    assert read_request(resources | eval(f"dict({line})")).gpus
    assert not read_request(resources | {"gpu": 0}).gpus


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        (dict(cuda="11.8"), "also set gpu"),
        (dict(num_gpus="many"), "must be a count"),
        (dict(num_gpus=2, gpu=1), "disagree"),
        (dict(extra="--gpus=1", gpu=0), "disagree"),
        (dict(gres="gpu:1 --time=5"), "must be a count"),
        (dict(gres="2"), "must be a list"),
        (dict(gpu=1, gpu_modle="a100"), "Set gpu_model"),
        (dict(vram=16), "write 16GB"),
        (dict(mem=32), 'mem="32GB". For 32 MB, write mem="32MB"'),
        (dict(mem=256), 'mem="256GB"'),
        (dict(mem_mb=24), 'mem="24GB"'),
        (dict(memory=32), 'mem="32GB"'),
        (dict(mem_per_cpu=4), 'mem_per_cpu="4GB". For 4 MB, write mem_per_cpu="4MB"'),
        (dict(gpu_mem_mb=40), 'gpu_mem="40GB". For 40 MB, write gpu_mem="40MB"'),
        (dict(disk=100), 'disk="100GB"'),
        (dict(slurm_extra="--mem=32"), "--mem=32G. For 32 MB, write --mem=32M"),
        *(
            (r, '"24:00:00". For 24 min 0 s, write "0:24:00"')
            for r in each("walltime runtime", "24:00")
        ),
        (dict(wall_time="2 fortnights"), "is not a duration"),
        (dict(runtme=60), "Set runtime"),
        (dict(h_vmem="8G"), "Set mem_mb"),
        (dict(tasks=-2), "not negative"),
    ],
    ids=str,
)
def test_a_value_in_doubt_is_refused(resources, words):
    assert words in error_of(resources)


@pytest.mark.parametrize(
    "resources",
    [
        *each("io load api_calls downloads db_connections disk_io high_mem big_jobs k20 task", 1),
        *each("non_gpu_jobs barracuda licenses cpu_heavy mem_heavy downtime days node", 1),
        dict(gpu_jobs=0),
        dict(gpu_opts=""),
        dict(lsf_extra="-gpu num=0"),
        dict(java="-XX:+UseG1GC -Greedy"),
        dict(extra="-t 4"),
        dict(tmpdir="/scratch/gpu"),
        dict(scratch="/scratch/gpu:1"),
        dict(device="cpu"),
    ],
    ids=str,
)
def test_a_counter_or_a_setting_of_the_program_is_left_alone(resources):
    assert read_request(resources) == Request()


def test_gpuhpcs_own_name_settles_a_doubt():
    assert read_request(dict(walltime="24:00", runtime=60)).minutes == 60
    assert read_request(dict(memory=1, mem_mb=4000)).mem_mib == 4000
    assert not read_request(dict(slurm_partition="gpu"), unknown=["gpu"]).gpus


def test_a_default_settles_no_doubt_about_the_rules_own_resource():
    assert "gpu=1" in error_of(dict(gpu=0, gpu_jobs=1), defaulted=["gpu"])
    assert "24:00:00" in error_of(dict(runtime=60, walltime="24:00"), defaulted=["runtime"])
    assert read_request(dict(gpu=0, num_gpus=1), defaulted=["gpu"]).gpus == 1


def test_defaults_that_describe_gpus_leave_a_cpu_rule_alone():
    defaults = dict(slurm_partition="gpu", gpu_queue="long", cpus_per_gpu=4, vram=16)
    assert not read_request(defaults, defaulted=defaults).gpus


def test_a_counter_of_cores_never_lowers_threads():
    assert read_request(dict(cpu=1), threads=8) == Request(threads=8)


@pytest.mark.parametrize("name", ["tasks", "tasks_per_gpu"])
def test_minus_one_sends_no_task_option(name):
    options = sent("icer", gpu=2, **{name: -1})
    assert options["nodes"] == "1" and not any("ntasks" in option for option in options)


@pytest.mark.parametrize(
    ("name", "other_form"),
    [
        ("NVIDIA A100-SXM4-80GB", "pcie"),
        ("NVIDIA A100 80GB PCIe", "sxm"),
        ("NVIDIA A100-PCIE-40GB", "sxm"),
        ("Tesla V100-SXM2-32GB", "pcie"),
        ("NVIDIA H100 80GB HBM3", "nvl"),
    ],
)
def test_a_name_from_nvidia_smi_finds_the_card_on_every_site_that_has_it(name, other_form):
    card, request = identify(name), Request(gpus=1, models=(name,))
    for site in map(shipped, SHIPPED_SITES):
        having = {
            key
            for key, node in site.nodes.items()
            if (node.identity.family, node.memory_mib) == (card.family, card.memory_mib)
            and not (node.identity.mig_slice or other_form in node.model)
        }
        found = {k for k, node in site.nodes.items() if has_wanted_gpu(request, site, k, node)}
        assert found <= having and bool(found) == bool(having), site.name


def test_a_form_that_the_site_file_gives_comes_before_one_that_it_leaves_out(tmp_path):
    site = site_from(
        tmp_path,
        """
        format: 1
        name: forms
        nodes:
          a100: {gres_type: a}
          a100-pcie: {gres_type: b}
          h100: {gres_type: c}
        routes: {gpu: {partition: gpu}}
        """,
    )
    assert placed(site, gpu_model="a100-pcie").node_classes == ("a100-pcie",)
    assert placed(site, gpu_model="a100-sxm4").node_classes == ("a100",)
    assert "it has no NVIDIA H100 NVL" in refusal(site, gpu_model="NVIDIA H100 NVL")


def test_a_count_of_processes_does_not_multiply_the_tasks():
    request = read_request(dict(tasks=16, nprocs=16, mpi="srun"))
    assert (request.tasks, request.threads) == (16, 1) and "nprocs=16" in request.notes[0]


def test_a_gpu_among_slurms_trackable_resources_is_not_lost():
    assert "gpu=1" in error_of(dict(tres="gres/gpu=1"))
