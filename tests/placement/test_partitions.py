"""What becomes of a partition that the site file does not have."""

import pytest
from placing import shipped, site_from

from snakemake_executor_plugin_gpuhpc.errors import RequestError
from snakemake_executor_plugin_gpuhpc.placement.partitions import check_partition
from snakemake_executor_plugin_gpuhpc.resources.parse import read_request

REAL = {"general", "preemption", "own", "cpu", "gpuq", "gpu_a100", "a6000x4"}
TWO_CLUSTERS = """
    format: 1
    name: x
    nodes: {t4: }
    routes: {fast: {partition: fast, cluster: new}}
    cpu_routes: {slow: {partition: slow, cluster: old}}
"""


def checked(partitions_of=lambda cluster: REAL, site=None, **resources):
    request = read_request({"gpu": 1} | resources)
    return check_partition(request, site or shipped("hyperion"), partitions_of)


@pytest.mark.parametrize(
    "name", ["gpu", "gpu_v100", "cpu_a100", "gpu-long", "preempt", "gpu,volta", "hpc"]
)
def test_another_clusters_partition_is_left_to_the_profile(name):
    partition, (note,) = checked(slurm_partition=name)
    assert partition is None and note.endswith("so the profile places the job")
    assert note.startswith(f"WARNING: this cluster has no partition {name.replace(',', ' or ')},")


@pytest.mark.parametrize(
    "resources", [{"partition": "gpu"}, {"slurm_extra": "-p gpu"}, {"slurm_extra": "--part=gpu"}]
)
def test_every_spelling_is_checked(resources):
    assert checked(**resources).partition is None


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        *((name, "general") for name in ("genral", "generall", "genaral", "genearl", "General")),
        ("gpu-a100", "gpu_a100"),
        ("a600x4", "a6000x4"),
        ("onw", "own"),
        ("own,premption", "preemption"),
    ],
)
def test_a_near_miss_is_refused(name, meant):
    with pytest.raises(RequestError, match=rf"did you mean {meant}\?"):
        checked(slurm_partition=name)


def test_a_list_keeps_the_partitions_that_exist():
    partition, (note,) = checked(slurm_partition="own, gpu,general")
    assert partition == "own,general" and note.endswith("gpu, so the job goes to own,general")


@pytest.mark.parametrize("name", ["own", "own,general", "gpuq"])
def test_a_partition_that_only_the_cluster_has_is_kept(name):
    assert checked(slurm_partition=name) == (name, ())


@pytest.mark.parametrize("name", ["gpu", "genral"])
def test_nothing_is_dropped_or_refused_without_an_answer(name):
    assert checked(lambda cluster: None, slurm_partition=name) == (name, ())


@pytest.mark.parametrize("name", [None, "general,preemption", "preemption-gpu"])
@pytest.mark.parametrize("gpus", [0, 1])
def test_slurm_is_not_asked_about_what_the_site_file_has(name, gpus):
    assert checked(pytest.fail, slurm_partition=name, gpu=gpus) == (name, ())


@pytest.mark.parametrize("name", ["gpu", "v100"])
def test_a_rule_that_counted_on_its_partition_for_a_gpu_is_refused(name):
    with pytest.raises(RequestError, match="add to the rule's resources: gpu=1"):
        checked(slurm_partition=name, gpu=0)
    assert checked(slurm_partition="short", gpu=None).partition is None


def test_the_cluster_that_would_get_the_job_decides(tmp_path):
    site = site_from(tmp_path, TWO_CLUSTERS)
    ask = {"new": {"fast", "ours"}, "old": {"slow", "theirs"}}.get
    for rule in ({"partition": "ours"}, {"partition": "theirs", "gpu": 0}):
        assert checked(ask, site, **rule) == (rule["partition"], ())
    assert checked(ask, site, partition="theirs", clusters="old") == ("theirs", ())
    assert checked(ask, site, partition="gpu", clusters="unreachable") == ("gpu", ())
    assert checked(ask, site, partition="gpu").partition is None
    assert checked({"new": {"fast"}}.get, site, partition="gpu") == ("gpu", ())
    with pytest.raises(RequestError, match='clusters="old"'):
        checked(ask, site, partition="theirs")
