"""What a user or a workflow brings from elsewhere: variables, names and profiles."""

import pytest
from harness import LAB
from placing import site_from

from snakemake_executor_plugin_gpuhpc.errors import GpuhpcError
from snakemake_executor_plugin_gpuhpc.scheduling.accounts import account_source
from snakemake_executor_plugin_gpuhpc.slurm.variables import clean_environment
from snakemake_executor_plugin_gpuhpc.snakemake_adapter.command_line import CommandLine


def test_exported_variables_are_defaults_that_a_rule_overrides(lab):
    lab.write("""
        SHOW = "squeue -h -j $SLURM_JOB_ID -o '%a %l %b' > {output}"
        rule plain:
            output: "plain"
            shell: SHOW
        rule own:
            output: "own"
            resources: slurm_account="sandbox", runtime=9
            shell: SHOW
    """)
    exported = {"SBATCH_ACCOUNT": "root", "SBATCH_TIMELIMIT": "7", "SBATCH_GRES": "gpu:1"}
    text = lab.run("plain", "own", **exported)
    assert (lab.read("plain"), lab.read("own")) == ("root 7:00 N/A", "sandbox 9:00 N/A")
    assert "option: SBATCH_ACCOUNT, SBATCH_TIMELIMIT" in text and "job: SBATCH_GRES" in text


def test_the_exported_account_comes_after_the_profiles_and_where_it_suits(tmp_path, monkeypatch):
    site = site_from(tmp_path, "{format: 1, name: x, account: {}, gpu_account: {pattern: '*-gpu'}}")
    monkeypatch.setenv("SBATCH_ACCOUNT", "lab")
    exported = account_source(site, None, None, lambda rule, flag: "only-gpu")
    assert (exported(False), exported(True)) == ("lab", "only-gpu")
    assert account_source(site, "given", None, None)(False) == "given"


def test_variables_that_would_lose_or_change_a_job_are_dropped():
    kept = {"SBATCH_QOS": "q", "SBATCH_RESERVATION": "r", "SBATCH_WCKEY": "w"}
    dropped = dict.fromkeys(("SBATCH_WAIT", "SBATCH_GPUS", "SBATCH_EXPORT", "SLURM_CLUSTERS"), "1")
    assert clean_environment(kept | dropped) == kept


def test_names_from_another_cluster_stop_the_run_before_its_first_job(lab):
    late = {
        'slurm_partition="volta", qos="home"': "Invalid qos",
        'slurm_account="home"': "Invalid account",
        'reservation="home"': "reservation is invalid",
        'constraint="home"': "Invalid feature",
    }
    lab.write(
        'rule first:\n    output: touch("first")\n    resources: qos="normal"\n    shell: ":"\n'
        + "".join(
            f'rule late{n}:\n    input: "first"\n    output: touch("{n}")\n'
            f'    resources: gpu=1, {resources}\n    shell: ":"\n'
            for n, resources in enumerate(late)
        )
    )
    text = lab.run(*map(str, range(len(late))), code=1)
    assert all(words in text for words in late.values()) and "rule first:" not in text
    assert not lab.submissions()


def test_a_workflows_profile_for_the_official_plugin_runs(lab):
    lab.write('rule work:\n    output: touch("out")\n    shell: ":"\n')
    lab.write(
        "executor: slurm\njobs: 5\nslurm-logdir: logs\nslurm-requeue: true\n"
        "default-resources: {runtime: 17}",
        "profiles/default/config.yaml",
    )
    said = lab.gpuhpc("run", f"--gpuhpc-site={LAB}").stderr
    assert said.count("another executor's settings: executor, slurm-logdir, slurm-requeue") == 1
    assert lab.has("out") and "--time=17" in lab.submissions()[0]


def test_only_the_settings_of_other_executors_are_left_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = tmp_path / "config.yaml"
    config.write_text("executor: lsf\nlsf-queue: a\ncluster-generic-submit-cmd: b\nlocal-cores: 3")
    assert CommandLine(["--profile=."]).args.local_cores == 3
    config.write_text("cluster-generic-submit-cmd: sbatch --gres=gpu:{resources.gpu}")
    CommandLine(["--executor=gpuhpc", "--profile=."])
    config.write_text("cluster-generic-submit-cmd: sbatch --gres=gpu:1")
    with pytest.raises(GpuhpcError, match="asks for GPUs"):
        CommandLine(["--executor=gpuhpc", "--profile=."])
    config.write_text("executor: slurm\nlatency-wiat: 5")
    with pytest.raises(GpuhpcError, match="latency-wiat"):
        CommandLine(["--executor=gpuhpc", "--profile=."])
