"""A second user runs the workflow while the first user's job is in Slurm.

As root, the second user is `nobody`. Otherwise one user plays both: the journal names another user,
and squeue leaves that user's job out unless it is asked for it.
"""

import contextlib
import json
import os
import pwd
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from harness import LAB, REPO, START, Workflow, until, wait_for

from snakemake_executor_plugin_gpuhpc.protocol.process import Process
from snakemake_executor_plugin_gpuhpc.sandbox import Sandbox, layout_of
from snakemake_executor_plugin_gpuhpc.site.load import load_site

pytestmark = pytest.mark.slurm

WORK = f"""
    rule use:
        input: "model"
        output: "used"
        shell: "cp model used"
    rule train:
        output: "model"
        shell: "echo half > model; echo train >> starts; {until("go")}; echo whole >> model"
    rule other:
        output: touch("other")
"""
GPUHPC = "import sys; from snakemake_executor_plugin_gpuhpc.cli.main import main; sys.exit(main())"


def python_of_nobody():
    """Return a command that starts this Python, or the system's, as nobody. None if none does."""
    nobody = pwd.getpwnam("nobody")
    become = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
    path = os.pathsep.join([str(REPO), *site.getsitepackages()])
    pythons = (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info))
    for python in pythons if os.getuid() == 0 else ():
        argv = [*become, "env", f"PYTHONPATH={path}", python, "-P", "-c"]
        check = "import psutil, snakemake, snakemake_executor_plugin_gpuhpc"
        if not subprocess.run([*argv, check], capture_output=True).returncode:
            return argv
    return None


@pytest.fixture(scope="module")
def nobody():
    return python_of_nobody()


@pytest.fixture(scope="module")
def open_cluster(request, nobody):
    if not nobody:
        yield request.getfixturevalue("cluster_of")(LAB)
        return
    with Sandbox(layout_of(load_site(LAB))) as cluster:
        (cluster.directory / "mariadb.sock").chmod(0o700)
        cluster.directory.chmod(0o711)
        for name in ("slurm.conf", "plugstack.conf"):
            (cluster.directory / name).chmod(0o644)
        account = cluster.run("sacctmgr", "-nP", "show", "user", "root", "format=DefaultAccount")
        cluster.run("sacctmgr", "-i", "add", "user", "nobody", f"account={account.strip()}")
        yield cluster


class TwoUsers:
    def __init__(self, folder, cluster, nobody):
        self.nobody, self.python = nobody, nobody or [sys.executable, "-P", "-c"]
        self.first = Workflow(folder / "1", cluster, LAB, workdir=folder / "work")
        self.second = Workflow(folder / "2", cluster, LAB, [*self.python, START], folder / "work")
        self.second.environment["HOME"] = str(folder / "2")

    def leave_job(self):
        """Start the first user's job, and kill their Snakemake."""
        self.first.write(WORK)
        run = self.first.start()
        run.wait_for(lambda: self.first.lines("starts"))
        job = run.job_id()
        run.kill()
        if not self.nobody:
            self._disguise(job)
        return job

    def _disguise(self, job):
        (journal,) = self.first.folder.glob(".snakemake/gpuhpc/journal/*")
        header, rest = journal.read_text().split("\n", 1)
        journal.write_text(f"{json.dumps(json.loads(header) | {'uid': os.getuid() + 1})}\n{rest}")
        self.second.wrap(
            "squeue",
            f"""[[ "$* " = *"--user={os.getuid()} "* ]] && hidden='^{job}|' || hidden=^$
            real "${{@/#--user=*/--me}}" | sed "/$hidden/d"; exit""",
        )

    def gpuhpc(self, *arguments, code=0):
        result = subprocess.run(
            [*self.python, GPUHPC, *arguments],
            cwd=self.second.folder,
            env=self.second.environment,
            capture_output=True,
            text=True,
        )
        assert result.returncode == code, result.stdout + result.stderr
        return result.stdout + result.stderr


@pytest.fixture
def users(open_cluster, nobody):
    """Two users, in a folder that their group may write to."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.umask, os.umask(0o002))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if nobody:
            os.chown(folder, -1, pwd.getpwnam("nobody").pw_gid)
        folder.chmod(0o2770)
        for name in "12":
            (folder / name).mkdir()
        users = TwoUsers(folder, open_cluster, nobody)
        stack.callback(users.second.close)
        stack.callback(users.first.close)
        if nobody:
            stack.callback(open_cluster.run, "scancel", "--user=nobody")
        yield users


@pytest.mark.parametrize("deleted", ["", pytest.param(".snakemake", marks=pytest.mark.slow)])
def test_the_job_is_left_to_finish_and_its_result_is_used(users, deleted):
    job, second = users.leave_job(), users.second
    if deleted:
        shutil.rmtree(second.folder / deleted)
    else:
        assert "Left alone: 1 job of" in users.gpuhpc("cancel")
        assert "who can cancel it" in users.gpuhpc("cancel", "train", code=2)
        assert json.loads(users.gpuhpc("status", "--json"))["total"]["running"] == 1
    run = second.start()
    run.says(f"this folder has 1 job of .*: {job} .*The run waits")
    assert second.lines("model") == ["half"] and not second.submissions()
    assert not list(second.folder.glob(".snakemake/locks/*"))  # the first user may re-attach
    second.touch("go")
    run.finish()
    assert (second.lines("used"), second.lines("starts")) == (["half", "whole"], ["train"])
    assert second.state(job) == "COMPLETED" and not second.calls("scancel")


@pytest.mark.slow
def test_other_targets_do_not_wait_and_a_job_that_dies_is_run_again(users):
    job, second = users.leave_job(), users.second
    assert "waits" not in second.run("other")
    run = second.start()
    run.says("The run waits")
    second.cluster.run("scancel", "--full", "--signal=KILL", job)
    run.wait_for(lambda: len(second.lines("starts")) == 2)
    second.touch("go")
    run.finish()
    assert second.lines("used") == ["half", "whole"]
    assert [r.phase for r in second.records() if r.rule == "train"] == ["cancelled", "succeeded"]


@pytest.mark.slow
def test_where_slurm_hides_the_job_no_run_begins_until_it_has_reported_its_end(users):
    job, second = users.leave_job(), users.second
    second.wrap("squeue", f"""real "${{@/#--user=*/--me}}" | sed "/^{job}|/d"; exit""")
    second.wrap("scontrol", '[[ $* = *"show config" ]] && echo "PrivateData = jobs" && exit')
    assert "does not show other users' jobs" in second.run(code=1)
    second.touch("go")
    wait_for(lambda: second.state(job) == "COMPLETED")
    second.run()
    assert (second.lines("used"), second.lines("starts")) == (["half", "whole"], ["train"])


def test_a_snakemake_that_proc_hides_is_alive_while_it_touches_its_journal(tmp_path, monkeypatch):
    def fail(error):
        def raising(*_):
            raise error

        return raising

    process, journal = Process.current(), tmp_path / "journal"
    journal.touch()
    monkeypatch.setattr(psutil, "Process", fail(psutil.NoSuchProcess(process.pid)))
    assert not process.is_alive(journal)
    monkeypatch.setattr(os, "kill", fail(PermissionError()))
    assert process.is_alive(journal)
    os.utime(journal, (0, 0))
    assert not process.is_alive(journal)
