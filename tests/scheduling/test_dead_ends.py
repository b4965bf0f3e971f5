"""A run ends at a limit that waiting cannot cure, and waits at one that other jobs are using."""

import pytest
from harness import until, wait_for

from snakemake_executor_plugin_gpuhpc.scheduling.backends.limits import Limits
from snakemake_executor_plugin_gpuhpc.slurm.assoc_mgr import limits_in
from snakemake_executor_plugin_gpuhpc.slurm.associations import user_name
from snakemake_executor_plugin_gpuhpc.slurm.commands import Commands
from snakemake_executor_plugin_gpuhpc.slurm.squeue import Demand

SWEEP = """
    rule all:
        input: "a", "b", "c"
    rule work:
        output: touch("{name}")
        resources: gpu=2, runtime=60
        shell: ":"
"""


@pytest.fixture
def limited(lab, request):
    """The lab, where jobs go to a new account below another one, with a QoS of its own."""
    name = f"t{abs(hash(request.node.name)) % 10**9}"

    def sacctmgr(line):
        lab.cluster.run("sacctmgr", "-i", *line.format(name=name, user=user_name()).split())

    sacctmgr("add qos {name}")
    sacctmgr("add account {name}top")
    sacctmgr("add account {name} parent={name}top")
    sacctmgr("add user {user} account={name} qos={name} defaultqos={name}")
    lab.sacctmgr, lab.account = sacctmgr, name
    lab.arguments = [f"--gpuhpc-account={name}"]
    yield lab
    lab.cluster.run("scancel", f"--account={name}")
    wait_for(lambda: not lab.cluster.run("squeue", "-h", f"--account={name}"), "the jobs' end")
    for what in ("user {user} account={name}", "account {name}", "account {name}top", "qos {name}"):
        sacctmgr(f"delete {what}")


OWN = "modify user {user} where account={name} set "


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (OWN + "MaxSubmitJobs=0", "AssocMaxSubmitJobLimit"),
        ("modify account {name}top set GrpSubmitJobs=0", "AssocGrpSubmitJobsLimit"),
        ("modify account {name} set GrpTRESMins=gres/gpu=0", "AssocGrpGRESMinutes"),
        ("modify qos {name} set MaxTRESPerUser=gres/gpu=1", "QOSMaxGRESPerUser"),
    ],
)
@pytest.mark.first_case_in_ci
def test_the_run_ends_with_slurms_words_while_other_jobs_run(limited, change, words):
    other = limited.occupy("--partition=safe")
    limited.sacctmgr(change)
    limited.write(SWEEP)
    text = limited.run(code=1)
    assert words in text and f"{limited.account}" in text.partition(words)[2]
    assert limited.queued() == [other]


def test_a_cap_that_slurm_does_not_show_ends_the_run_if_you_have_no_job(limited):
    limited.sacctmgr(OWN + "MaxSubmitJobs=0")
    limited.wrap("scontrol", "exit 1")
    limited.write(SWEEP)
    assert "you have no job whose end would make room" in limited.run("a", code=1)


def test_a_cap_that_another_job_fills_is_shown_once_and_waited_for(limited):
    limited.sacctmgr(OWN + "MaxSubmitJobs=1")
    other = limited.occupy("--partition=safe", f"--account={limited.account}")
    limited.write(SWEEP)
    run = limited.start("a")
    run.wait_for(lambda: len(limited.submissions()) > 2, "three refusals")
    limited.cluster.run("scancel", other)
    assert run.finish().count("AssocMaxSubmitJobLimit") == 1


def test_jobs_that_wait_for_each_other_under_a_limit_all_run(limited):
    limited.sacctmgr("modify qos {name} set MaxTRESPerUser=gres/gpu=2")
    limited.write(SWEEP.replace('":"', f'"{until("go")}"'))
    run = limited.start()
    run.says("waiting in the queue: QOSMaxGRESPerUser")
    limited.touch("go")
    assert run.finish().count("QOSMaxGRESPerUser") == 1


def test_a_job_is_compared_with_the_limit_itself(limited):
    limited.sacctmgr("modify account {name}top set GrpTRES=gres/gpu=2,cpu=0 GrpWall=100")
    limited.sacctmgr("modify qos {name} set GrpTRESMins=gres/gpu=100 MaxJobsPerAccount=0")
    limited.sacctmgr("modify qos {name} set UsageFactor=0.5 LimitFactor=2")
    argv = ["--output=/dev/null", "--hold", f"--account={limited.account}", "--wrap=:"]
    limited.cluster.run("sbatch", "--time=1", *argv)  # Slurm then lists the account in its QoS
    limits = Limits(Commands(limited.environment), None)

    def is_hopeless(reason, gpus=1, minutes=1, **changes):
        tres = (("gres/gpu", gpus),)
        job = Demand(reason, limited.account, limited.account, "safe", minutes, tres)
        return bool(limits.why_never(job._replace(**changes)))

    assert is_hopeless("AssocGrpGRES", 5) and not is_hopeless("AssocGrpGRES", 4)
    assert is_hopeless("QOSGrpGRESMinutes", 2, 101) and not is_hopeless("QOSGrpGRESMinutes", 2, 100)
    assert is_hopeless("AssocGrpWallLimit", 1, 201) and not is_hopeless("AssocGrpWallLimit", 1, 99)
    assert is_hopeless("MaxJobsPerAccount") and not is_hopeless("QOSMaxJobsPerUserLimit")
    assert is_hopeless("InvalidAccount", account="gone") and not is_hopeless("InvalidAccount")
    assert is_hopeless("InvalidQOS", qos="normal") and not is_hopeless("InvalidQOS")
    assert is_hopeless("PartitionTimeLimit", 1, 2000)
    assert not is_hopeless("PartitionTimeLimit", 1, 2000, partition="safe,requeue")
    assert not is_hopeless("PartitionNodeLimit")


@pytest.mark.parametrize(("half_life", "is_hopeless"), [("00:00:00", True), ("7-00:00:00", False)])
def test_a_used_up_budget_is_spent_unless_usage_decays(half_life, is_hopeless):
    limits = Limits(Commands(), None)
    limits._config, limits._qos = lambda: {"PriorityDecayHalfLife": half_life}, dict
    (limit,) = limits_in("cpu=N(7),gres/gpu=1000(990)")
    job = Demand("", "lab", "normal", "gpu", 60, (("gres/gpu", 1),))
    assert limits._is_over(job, "GrpTRESMins", limit, "account lab") == is_hopeless
