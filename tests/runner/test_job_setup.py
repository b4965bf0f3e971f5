"""Setup, teardown, scratch, another Python, no inherited environment, another submit command."""

import subprocess
import sys
import tempfile
from types import SimpleNamespace

import pytest
from harness import IDLE, wait_for

from snakemake_executor_plugin_gpuhpc.runner.allocation.scratch import using_scratch
from snakemake_executor_plugin_gpuhpc.runner.direct import with_own_python
from snakemake_executor_plugin_gpuhpc.scheduling.bash import script_lines

SITE = """
    format: 1
    name: special
    dialect: {{export: none, constraint: [files]}}
    setup: ["trap 'echo trap $SLURM_JOB_ID >> {folder}/ends' EXIT", "mark=down"]
    teardown: ["false", "echo tear$mark $SLURM_JOB_ID >> {folder}/ends"]
    scratch: {{option: "--gres=lscratch:{{gb}}", path: {folder}/scratch/$SLURM_JOB_ID}}
    nodes:
      t4: {{gpus: 2, gres_type: t4, shares: {{shard: 4}}}}
      gh200: {{gpus: 1, gres_type: gh200, setup: export STACK=arm, python: {folder}/python}}
    routes:
      spare: {{partition: spare, nodes: [t4], preemptible: true}}
      grace: {{partition: grace, nodes: [gh200], dialect: {{submit_command: ghbatch}}}}
"""


def test_a_site_with_all_of_them(fresh_workflow_on, tmp_path):
    site = tmp_path / "site.yaml"
    site.write_text(SITE.format(folder=tmp_path))
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexport OWN_PYTHON=yes; exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    lab = fresh_workflow_on(site)
    lab.wrap("ghbatch")
    lab.write(f"""
        envvars: "TOKEN"
        rule all:
            input: "arm", "shared", "fails"
        rule arm:
            output: "arm"
            resources: gpu_model="gh200", disk_mb=3000
            shell: "echo $STACK $OWN_PYTHON $TOKEN ${{{{OTHER:-unset}}}} {{resources.tmpdir}} > arm"
        rule shared:
            output: touch("shared")
            resources: gres="shard:1", checkpoint_signal="USR1"
            shell: "[ $GPUHPC_RESTART_COUNT = 0 ] || exit 0; trap 'touch saved; exit' USR1; "
                   "echo $$ $CUDA_VISIBLE_DEVICES > starts; {IDLE}"
        rule fails:
            output: "fails"
            shell: "exit 3"
    """)
    run = lab.start("--keep-going", TOKEN="s3cret", OTHER="inherited")
    pid, devices = run.wait_for(lambda: lab.lines("starts"))[0].split()
    assert devices == "0"
    lab.wait_until_protected(int(pid))
    lab.cluster.run("scontrol", "requeue", run.job_id("shared"))
    assert "with exit code 3" in run.finish(1) and lab.has("saved") and lab.has("shared")

    arm, shared, fails = map(run.job_id, ("arm", "shared", "fails"))
    assert lab.read("arm") == f"arm yes s3cret unset {tmp_path}/scratch/{arm}"
    (call,) = lab.calls("ghbatch")
    assert "lscratch:3" in call and "s3cret" not in call
    assert sum("lscratch" in call for call in lab.submissions()) == 1
    expected = sorted(
        f"{how} {job}" for how in ("teardown", "trap") for job in (arm, shared, shared, fails)
    )
    wait_for(lambda: sorted((tmp_path / "ends").read_text().splitlines()) == expected, "teardowns")
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize(
    ("setup", "teardown", "printed", "code"),
    [
        (["false", "W=/x"], ['echo rm "$W"/*', "echo site"], "site", 1),
        (["trap 'echo trap' EXIT", "false"], ["echo down"], "down trap", 1),
        (["trap 'echo trap' EXIT", "kill $$"], ["echo down"], "down trap", 143),
        (["set +e", "false"], ["echo down"], "job down", 7),
        ([], ["exit 0", "if then", "echo site"], "job site", 7),
    ],
)
def test_each_teardown_runs_once_and_changes_no_exit_code(setup, teardown, printed, code):
    script = "\n".join(script_lines("/", setup, "sh -c 'echo job; exit 7'", teardown))
    result = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=False)
    assert (result.stdout.split(), result.returncode) == (printed.split(), code)


@pytest.mark.parametrize(("name", "stays"), [("u4567", True), ("${SLURM_JOB_ID}", False)])
def test_only_a_folder_named_after_the_job_is_removed(tmp_path, monkeypatch, name, stays):
    for variable, value in {"SLURM_JOB_ID": "4567", "HOME": tmp_path, "TMPDIR": tmp_path}.items():
        monkeypatch.setenv(variable, str(value))
    monkeypatch.setattr(tempfile, "tempdir", None)
    with using_scratch(f"~/{name}"):
        (folder,) = tmp_path.iterdir()
        assert tempfile.gettempdir() == str(folder)
    assert folder.exists() == stays


def test_only_the_login_nodes_python_itself_is_replaced():
    task, others = SimpleNamespace(login_python="/e/python"), "/e/python3 /d/e/python /e/python-x"
    assert with_own_python(task, f"/e/python {others}") == f"{sys.executable} {others}"
