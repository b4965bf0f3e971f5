"""A cluster is taken for a shipped site only on evidence that tells it from a namesake."""

import socket

import pytest
from harness import SHIPPED_SITES
from placing import shipped

from snakemake_executor_plugin_gpuhpc.discovery import recognition
from snakemake_executor_plugin_gpuhpc.errors import SiteError
from snakemake_executor_plugin_gpuhpc.slurm.scontrol import Node, Partition

COMMON = "cpu gpu batch general normal debug short long bigmem shared standard cpushort gpushort"
SITES = {name: shipped(name) for name in SHIPPED_SITES}


@pytest.fixture
def recognise(monkeypatch):
    def recognised(name, partitions=COMMON, features="", types="a100 h100", host="login1.example"):
        node = Node("n1", dict.fromkeys(types.split(), 4), features=tuple(features.split()))
        answers = {
            "query_config": {"ClusterName": name},
            "query_partitions": [Partition(each) for each in partitions.split()],
            "query_nodes": [node],
            "_shipped": SITES.values(),
        }
        for function, answer in answers.items():
            monkeypatch.setattr(recognition, function, lambda *_, answer=answer: answer)
        monkeypatch.setattr(recognition.shutil, "which", lambda program: program)
        monkeypatch.setattr(socket, "gethostname", lambda: host.partition(".")[0])
        monkeypatch.setattr(socket, "getfqdn", lambda: host)
        return recognition.site_file(None, lambda message: None).parent.name

    return recognised


@pytest.mark.parametrize("name", SHIPPED_SITES)
def test_a_namesake_with_common_partitions_is_no_shipped_site(recognise, name):
    for cluster in (name, *SITES[name].cluster_names):
        with pytest.raises(SiteError, match=r"does not show that it is.*gpuhpc init --discover"):
            recognise(cluster, features="a100 h100 v100 h200 l40s skylake")


@pytest.mark.parametrize("name", SHIPPED_SITES)
def test_each_site_is_recognised_by_its_evidence(recognise, name):
    evidence = SITES[name].evidence
    names = [" ".join(n) for n in (evidence.partitions, evidence.features, evidence.gres_types)]
    assert evidence.hosts or any(names)
    assert not any(names) or recognise(name, *names) == name
    for pattern in evidence.hosts:
        assert recognise(name, host=pattern.replace("*", "login1").replace("?", "1")) == name


@pytest.mark.parametrize(
    ("cluster", "seen", "site"),
    [
        ("grillium", {"host": "trig-login01.example"}, "trillium"),
        ("hpc", {"host": "login01.hpc.nesi.org.nz"}, "nesi"),
        ("eofe7", {"partitions": "mit_normal mit_normal_gpu"}, "engaging"),
        (
            "slurmctld",
            {"partitions": "gpu-he gpu-debug", "features": "geforce3090 quadrortx"},
            "oscar",
        ),
        ("MSUHPCC", {"features": "nif nal amd20"}, "icer"),
        ("accre", {"partitions": "batch_gpu", "types": "nvidia_rtx_a6000"}, "accre-batch-gpu"),
    ],
)
def test_a_site_is_recognised_under_its_name_in_slurm(recognise, cluster, seen, site):
    assert recognise(cluster, **seen) == site


def test_evidence_for_two_sites_or_under_another_name_decides_nothing(recognise):
    with pytest.raises(SiteError, match="accre or accre-batch-gpu"):
        recognise("accre", "a6000x4 a4000x4 batch_gpu", types="nvidia_rtx_a6000")
    with pytest.raises(SiteError, match="no shipped site"):
        recognise("other", "gpuscavenger")
