"""Quick stand-ins for what `make test-nfs` and `make test-cgroups` show on the real thing."""

import errno
import os
import shutil
import time
from types import SimpleNamespace

from harness import until, with_stale_cache

from snakemake_executor_plugin_gpuhpc.cli.logs import _Logs, _print
from snakemake_executor_plugin_gpuhpc.protocol import local_writes, shared_files
from snakemake_executor_plugin_gpuhpc.protocol.process import Process
from snakemake_executor_plugin_gpuhpc.protocol.task import Task
from snakemake_executor_plugin_gpuhpc.protocol.workspace import Workspace
from snakemake_executor_plugin_gpuhpc.runner.allocation.pool import Pool
from snakemake_executor_plugin_gpuhpc.state.journal_writer import JournalWriter


def test_no_job_fails_for_a_file_in_a_folder_that_is_remembered_as_missing(lab):
    lab.write("""
        rule second:
            input: "results/first/out"
            output: "results/second/out"
            shell: "cp {input} {output}"
        rule first:
            output: "results/first/out"
            shell: "echo 1 > {output}"
    """)
    lab.run("--latency-wait=0", **with_stale_cache("results"))
    assert lab.read("results/second/out") == "1"


def test_a_result_that_is_remembered_as_missing_is_not_made_again(lab):
    lab.write(f"""
        rule work:
            output: touch("results/out")
            shell: "echo started >> starts; {until("go")}"
    """)
    run = lab.start()
    run.wait_for(lambda: lab.lines("starts"))
    run.kill()
    lab.touch("go")
    lab.wait_until_idle()
    lab.run(**with_stale_cache("results/out"))
    assert len(lab.lines("starts")) == 1


def test_refreshing_follows_links_and_leaves_pipes_alone(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "file").touch()
    (tmp_path / "link").symlink_to("data/file")
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    opened, real_open = [], os.open

    def record(path, flags):
        descriptor = real_open(path, flags)
        opened.append(path)
        return descriptor

    monkeypatch.setattr(os, "open", record)
    shared_files.refresh(tmp_path / name for name in ("link", "loop", "pipe", "no/such"))
    assert opened[-3:] == [tmp_path, tmp_path / "data", tmp_path / "data" / "file"]


def test_a_heartbeat_is_judged_by_the_file_systems_clock(tmp_path, monkeypatch):
    elsewhere, heartbeat, now = Process("login2", 1, 0), tmp_path / "journal", time.time()
    heartbeat.touch()
    monkeypatch.setattr(time, "time", lambda: now + 300)
    assert elsewhere.is_alive(heartbeat)
    os.utime(heartbeat, (now, now - 130))
    monkeypatch.setattr(time, "time", lambda: now - 300)
    assert not elsewhere.is_alive(heartbeat)


def test_logs_are_flushed_only_after_a_write_and_not_at_every_call(tmp_path, monkeypatch):
    log, flushed = tmp_path / "rule.log", []
    monkeypatch.setattr(local_writes, "_SECONDS_BEFORE_WATCHING", 0)
    flusher = local_writes.LogFlusher([log])

    def flushes(seconds):
        flushed.clear()
        with monkeypatch.context() as patch:
            patch.setattr(os, "stat", flushed.append)
            patch.setattr(time, "monotonic", lambda: 1e9 + seconds)
            flusher.flush_if_due()
        return flushed == [log]

    assert flushes(0) and not flushes(10)
    for seconds in (20, 40):  # it appears, and it grows
        log.write_text("a line")
        assert flushes(seconds) and not flushes(seconds + 10)
    log.write_text("another")
    assert not flushes(51) and flushes(60)


def test_a_write_is_noticed_in_a_new_subfolder_and_in_a_folder_made_anew(tmp_path, monkeypatch):
    (top := tmp_path / "checkpoint").mkdir()
    monkeypatch.setattr(local_writes, "_SECONDS_BEFORE_WATCHING", 0)
    writes = local_writes.LocalWrites([top], ignore=lambda name: name.endswith(".log"))
    for change in (
        lambda: None,
        lambda: (top / "step/rank").mkdir(parents=True),
        lambda: (top / "step/rank/weights").write_text("1"),
        lambda: (top / "step/rank/weights").write_text("2"),
        lambda: shutil.rmtree(top),
        top.mkdir,
        (top / "weights").touch,
    ):
        change()
        assert writes.since_last_call() and not writes.since_last_call()
    (top / "train.log").write_text("a line")
    assert not writes.since_last_call()
    for number in range(local_writes._MOST_WATCHES):
        (top / str(number)).mkdir()
    assert writes.since_last_call() and writes.since_last_call()


def cores_of_two_members(monkeypatch, cpus_of_job):
    given = []
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {2, 3, 6, 7, 8, 9})
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, cores: given.append(sorted(cores)))
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", str(cpus_of_job))
    member = SimpleNamespace(gpus=0, mem_mib=0, tasks=1, nodes=1)
    members = [SimpleNamespace(**vars(member), core_share=n / 3, pipeline=n) for n in (1, 2)]
    pool = Pool(Task("group", [], [], members=members, cores=6, gpus=0), members)
    with pool.lend(members[0]), pool.lend(members[1]):
        return given.copy()


def test_members_get_their_own_cores_only_if_slurm_has_confined_the_job(monkeypatch):
    assert cores_of_two_members(monkeypatch, 6) == [[2, 3], [6, 7, 8, 9]]
    assert cores_of_two_members(monkeypatch, 3) == []


def test_a_stale_handle_ends_neither_a_run_nor_its_log_and_proves_no_death(tmp_path, monkeypatch):
    journal = JournalWriter(Workspace.of(tmp_path), {})
    journal.announce(["output"])
    answers = iter([_Logs([], may_grow=True), None, _Logs([], may_grow=False)])

    def stale(*_, **__):
        raise OSError(errno.ESTALE, "Stale file handle")

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", stale)
        journal.heartbeat()
        assert Process("login2", 1, 0).is_alive(journal.path)
        assert not _print(lambda: next(answers) or stale(), follow=True, with_titles=False)
    journal.path.unlink()
    assert not Process("login2", 1, 0).is_alive(journal.path) and not list(answers)
