"""What format 1 stored must open whole in every later release. Never edit tests/released."""

import json
import os
import re
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from harness import BIN, REPO, wait_for
from journals import in_format_1

from snakemake_executor_plugin_gpuhpc.errors import GpuhpcError
from snakemake_executor_plugin_gpuhpc.protocol.detached import DetachedRun
from snakemake_executor_plugin_gpuhpc.protocol.notices import StopWarning, read_notices
from snakemake_executor_plugin_gpuhpc.protocol.packing import Packing
from snakemake_executor_plugin_gpuhpc.protocol.task import Task, attributes_of
from snakemake_executor_plugin_gpuhpc.protocol.workspace import Workspace
from snakemake_executor_plugin_gpuhpc.site.model import Site
from snakemake_executor_plugin_gpuhpc.state.journal import (
    journal_files_of,
    parse_record,
    read_entries,
    read_journal_files,
    read_open_entries,
)
from snakemake_executor_plugin_gpuhpc.state.record import Cause, Refusal

RELEASED = REPO / "tests" / "released"
# What release 5920bd1 left in /data/run. In `queued`, Snakemake was killed with a lone job (which
# had been preempted once), an array, a pack and a group in the queue. `running` has what the lone
# job and the pack wrote after that.
SECOND = RELEASED / "5920bd1"


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def as_json(value):
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: as_json(each) for key, each in value.items()}
    return list(map(as_json, value)) if isinstance(value, list) else value


def restore(sample, folder):
    """Put a sample into a folder, as if its run had been there."""
    workspace = Workspace.of(folder)
    for path in filter(Path.is_file, sample.rglob("*")):
        name = re.sub("^state/", f"{workspace.root}/", str(path.relative_to(sample)))
        text = path.read_text().replace("/data/run", str(folder))
        text = re.sub(r'"inode": \d+', f'"inode": {folder.stat().st_ino}', text)
        target = folder / name.replace("/data/run", str(folder))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text.replace("/opt/venv/bin", str(BIN)))
    workspace.notices.mkdir()
    return workspace


def test_a_journal_of_format_1_opens_whole(tmp_path):
    workspace = Workspace.of(tmp_path)
    workspace.journals.mkdir(parents=True)
    (stored,) = RELEASED.glob("*.jsonl")
    shutil.copy(stored, workspace.journals)
    (entry,) = read_open_entries(read_journal_files(workspace))
    written = json.loads(stored.read_text().splitlines()[1])
    assert holds(in_format_1(entry.record), written)
    assert Site.model_validate(entry.journal.header["site"]).nodes["a100"].gpu_mem == 81920


def failed_in_the_first_release(reason):
    return parse_record({"id": "a", "rule": "train", "phase": "failed", "reason": reason})


@pytest.mark.parametrize(
    ("code", "cause"), [("137", Cause.KILLED), ("0 (signal 9)", Cause.KILLED), ("1", None)]
)
def test_an_old_failure_gets_its_cause_from_its_sentence(code, cause):
    assert failed_in_the_first_release(f"ended as FAILED with exit code {code}").cause is cause


@pytest.mark.parametrize(
    ("state", "stored", "cause"),
    [
        ("FAILED", None, Cause.ERROR),
        ("FAILED", "killed", Cause.KILLED),
        ("OUT_OF_MEMORY", "killed", Cause.OUT_OF_MEMORY),
        ("CANCELLED", None, Cause.CANCELLED),
        ("PENDING", None, Cause.NEVER_STARTS),
        ("", "refused", Cause.REFUSED),
    ],
)
def test_a_failure_in_an_array_of_packs_of_format_1_keeps_its_place_and_cause(state, stored, cause):
    sent = {"token": "t", "index": 5, "pack": 1, "pack_size": 4}
    ending = {"phase": "failed", "end_state": state, "cause": stored}
    record = parse_record({"id": "a", "rule": "train", "submissions": [sent], **ending})
    assert (record.cause, record.current.name) == (cause, "t.5")
    assert (record.allocation.key, record.allocation.tasks) == (("t", 1), 4)


@pytest.mark.parametrize("submissions", [None, [7], [{"token": "t", "runs": []}]])
def test_a_damaged_record_of_format_1_is_named(tmp_path, submissions):
    workspace = Workspace.of(tmp_path)
    workspace.journals.mkdir(parents=True)
    record = json.dumps({"id": "a", "rule": "train", "submissions": submissions})
    (workspace.journals / "000001-a.jsonl").write_text(f'{{"format": 1}}\n{record}')
    with pytest.raises(GpuhpcError, match="the entry a is damaged"):
        read_entries(read_journal_files(workspace))


def test_an_old_refusal_is_split_into_errors_and_options():
    record = failed_in_the_first_release(
        "was not accepted by sbatch:\nno\nnever\nOptions: -p a\nbad QoS\nOptions: -p b -q c"
    )
    assert (record.reason, record.cause) == ("was not accepted by sbatch", Cause.REFUSED)
    assert record.refusals == [Refusal("no\nnever", "-p a"), Refusal("bad QoS", "-p b -q c")]
    assert parse_record(json.loads(json.dumps(record, default=attributes_of))) == record


def test_notices_are_read_in_order_and_unknown_or_broken_ones_are_skipped(tmp_path):
    workspace = Workspace.of(tmp_path)
    workspace.notices.mkdir(parents=True)
    notice = {"job_id": "7", "time": 5, "warning": "grace", "saved_file": "\udcff", "new": 1}
    for name in ("t.0.1.start", "t.0.0.exit", "t.0.0.warned", "t.0.0.exit-draft", "u.0.0.exit"):
        (workspace.notices / name).write_text(json.dumps(notice))
    (workspace.notices / "t.0.1.exit").write_text('{"job_id"')
    (found,) = read_notices(workspace, {"t.0"}).values()
    assert [(n.restart, n.kind) for _, n in found] == [(0, "warned"), (0, "exit"), (1, "start")]
    assert found[0][1].warning is StopWarning.GRACE


@pytest.mark.parametrize("starts", ["before the restart", "after the restart"])
def test_a_job_that_the_first_release_queued_runs_and_is_followed(lab, starts):
    """The sample is what that release left in /data/run when it was killed, with one job queued."""
    state = restore(RELEASED / "queued", lab.folder).root
    lab.site = str(lab.folder / "site.yaml")
    (script,), (journal,) = state.glob("jobs/*/job.sh"), state.glob("journal/*")
    options = ["--partition=requeue", "--gres=gpu:1", f"--output={lab.folder}/log", "--hold"]
    name = f"--job-name=train.{script.parent.name}"
    job = lab.cluster.run("sbatch", "--parsable", *options, name, str(script)).strip()
    journal.write_text(journal.read_text().replace('"job_id":"1"', f'"job_id":"{job}"'))
    os.utime(journal, (0, 0))
    if starts == "before the restart":
        lab.cluster.run("scontrol", "release", job)
        wait_for(lambda: lab.lines("starts"))
    run = lab.start()
    run.says(f"train re-attached to Slurm job {job};")
    if starts == "after the restart":
        lab.cluster.run("scontrol", "release", job)
    lab.touch("go")
    run.finish()
    assert (lab.read("model"), lab.lines("starts"), lab.submissions()) == ("1", ["train"], [])


def test_a_site_may_still_have_the_options_that_the_first_release_allowed():
    options = ("--export-file=env", "--gid=lab", "--tasks-per-node=1")
    site = Site.model_validate({"format": 1, "name": "old", "dialect": {"options": options}})
    assert site.dialect.options == options


@pytest.mark.parametrize(("sample", "count"), [("queued", 6), ("detached", 1)])
def test_a_journal_of_the_second_release_opens_whole(tmp_path, sample, count):
    (file,) = read_journal_files(restore(SECOND / sample, tmp_path))
    written = {line["id"]: line for line in file.lines() if "id" in line}
    read = {entry.record.id: in_format_1(entry.record) for entry in read_entries([file])}
    assert len(read) == count and holds(read, written)


def test_the_task_files_and_the_packing_of_the_second_release_open_whole():
    jobs = SECOND / "queued" / "state" / "jobs"
    tasks = list(map(Task.read, jobs.glob("*/[01].*")))
    for task in tasks:
        written = json.loads(task.path.read_bytes())
        del written["rerun_triggers"]  # a checkpoint now counts only if no trigger sees a change
        for member in written["members"]:
            del member["code"], member["sources"]  # only the first release's runner read them
        if direct := written["direct"]:
            assert direct.pop("watched_inputs") == list(task.members[0].input_stamps)
            written["max_checksum_size"] = direct.pop("max_checksum_size")
            assert not any(output.pop("backup") for output in direct["outputs"])  # for update()
        assert holds(as_json(task), written)
    assert sorted(bool(task.direct) for task in tasks) == [False, *[True] * 6]
    (packing,) = filter(None, map(Packing.read, jobs.iterdir()))
    assert (packing.packs, list(packing.members(0))) == (1, [0, 1])


def test_the_notices_of_the_second_release_open_whole():
    workspace = Workspace(SECOND / "running")
    tasks = {path.name.rsplit(".", 2)[0] for path in workspace.notices.iterdir()}
    found = [each for notices in read_notices(workspace, tasks).values() for each in notices]
    assert len(found) == 9
    assert all(holds(notice._asdict(), json.loads(path.read_bytes())) for path, notice in found)


def test_a_detached_run_of_the_second_release_opens_whole(tmp_path):
    (run,) = DetachedRun.all_in(restore(SECOND / "detached", tmp_path))
    for name, value in ("launch", run.launch), ("watch", run.read_watch()), ("end", run.read_end()):
        written = json.loads((run.folder / f"{name}.json").read_bytes())
        assert holds({"format": 1, **asdict(value)}, written)
    assert len(journal_files_of(run)) == 1


def test_the_jobs_that_the_second_release_queued_run_and_are_followed(workflow_on):
    lab = workflow_on(SECOND / "queued" / "site.yaml")
    workspace = restore(SECOND / "queued", lab.folder)
    (journal,) = workspace.journals.iterdir()
    text, jobs = journal.read_text(), []
    for task in workspace.root.glob("jobs/*/0.json"):
        script, token = task.with_name("job.sh"), task.parent.name
        options = re.search("# Submitted with: (.*)", script.read_text())[1].split()
        options += ["--array=0-1"] if "# Task 1" in script.read_text() else []
        options += [f"--job-name=old.{token}", f"--output={lab.folder}/slurm-%j.log", "--hold"]
        jobs.append(lab.cluster.run("sbatch", "--parsable", *options, str(script)).strip())
        text = re.sub(rf'("token":"{token}"[^}}]*?"job_id":")\d+', rf"\g<1>{jobs[-1]}", text)
    journal.write_text(text)
    os.utime(journal, (0, 0))
    for record in lab.records():
        lab.write("", record.log)
    run = lab.start()
    run.wait_for(lambda: run.text.count("re-attached") == 6, "six jobs")
    lab.touch("go")
    lab.cluster.run("scontrol", "release", ",".join(jobs))
    run.finish()
    made = [lab.read(name) for name in ("model", "array.1", "pack.1", "second")]
    assert (made, lab.submissions()) == (["saved", "1", "1", "first"], [])
