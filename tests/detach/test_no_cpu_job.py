"""A detached run stays on the login node if it can have no CPU job, and says why."""

from functools import partial

import pytest
from detaching import Detached
from harness import LAB

from snakemake_executor_plugin_gpuhpc.detach.placement import place_snakemake, request_for_snakemake
from snakemake_executor_plugin_gpuhpc.errors import RequestError
from snakemake_executor_plugin_gpuhpc.placement.place import place
from snakemake_executor_plugin_gpuhpc.site.load import load_site

slow = pytest.mark.slow
WORK = """
    rule work:
        output: touch("out")
        resources: gpu=1
        shell: "true"
"""


def stays_on_the_login_node(lab, why, *arguments):
    lab.write(WORK)
    run = Detached(lab, *arguments)
    assert "Snakemake runs on this login node" in run.said and why in run.said
    run.finish()
    assert lab.has("out") and not run.run.launch.is_in_slurm
    return run


@pytest.mark.parametrize("own", [[], pytest.param(["--detach-resources=mem=1GB"], marks=slow)])
def test_with_an_account_for_gpus_only(lab, own):
    accounts = 'account: {pattern: "*-cpu"}\ngpu_account: {pattern: "*"}\n'
    lab.site = lab.write(LAB.read_text() + accounts, "site.yaml")
    run = stays_on_the_login_node(lab, "needs an account", "--mail=me@example.org", *own)
    assert "expect no mail" in run.said


def test_if_sbatch_refuses_the_job(lab):
    stays_on_the_login_node(lab, "Invalid qos", "--detach-resources=qos=none")


@pytest.mark.parametrize(
    ("qos", "limit", "reason"),
    [
        ("tiny", "MaxTRESPerJob=mem=1", "QOSMaxMemoryPerJob"),
        pytest.param("spent", "GrpTRESMins=cpu=0", "QOSGrpCPUMinutesLimit", marks=slow),
    ],
)
def test_if_the_job_could_never_start(lab, qos, limit, reason):
    lab.cluster.run("sacctmgr", "-i", "add", "qos", qos, limit)
    user = lab.cluster.run("id", "-un").strip()
    lab.cluster.run("sacctmgr", "-i", "modify", "user", user, "set", f"qos+={qos}")
    try:
        stays_on_the_login_node(lab, f"pending for {reason}", f"--detach-resources=qos={qos}")
    finally:
        lab.cluster.run("sacctmgr", "-i", "modify", "user", user, "set", f"qos-={qos}")


@slow
def test_a_job_that_arrives_after_it_was_given_up_does_nothing(lab):
    late = lab.tools / "late"
    lose = f'printf "%q " "$@" > {late}; echo "sbatch: error: Socket timed out" >&2; exit 1'
    lab.wrap("sbatch", f"if [[ $* = *gpuhpc-run* && ! -e {late} ]]; then {lose}; fi")
    lab.write(WORK.replace("true", "until [ -e go ]; do sleep 0.1; done"))
    run = Detached(lab)
    assert "on this login node" in run.said
    job = lab.cluster.run("bash", "-c", f"sbatch {late.read_text()}").strip()
    run.wait_for(lambda: lab.state(job) == "COMPLETED")
    lab.touch("go")
    assert run.finish().count("Snakemake starts") == 1


def test_own_resources_that_fit_no_route_are_a_mistake_only_if_the_usual_ones_fit():
    usual, large = (request_for_snakemake({}, own) for own in ({}, {"threads": 64}))
    site = load_site(LAB)

    def with_cores(most, request):
        if request.threads > most:
            raise RequestError("too many cores")
        return place(request, site)

    with pytest.raises(RequestError):
        place_snakemake(large, usual, site, partial(with_cores, 8))
    assert "too many" in place_snakemake(large, usual, site, partial(with_cores, 0)).why_login_node
