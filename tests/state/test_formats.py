"""What format 1 stored must open whole in every later release. Never edit tests/released."""

import json
import os
import shutil
from pathlib import Path

import pytest
from harness import BIN, REPO, wait_for

from snakemake_executor_plugin_gpuhpc.protocol.notices import StopWarning, read_notices
from snakemake_executor_plugin_gpuhpc.protocol.workspace import Workspace
from snakemake_executor_plugin_gpuhpc.site.model import Site
from snakemake_executor_plugin_gpuhpc.state.journal import (
    parse_record,
    read_journal_files,
    read_open_entries,
)
from snakemake_executor_plugin_gpuhpc.state.record import Cause, Refusal

RELEASED = REPO / "tests" / "released"


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_a_journal_of_format_1_opens_whole(tmp_path):
    workspace = Workspace.of(tmp_path)
    workspace.journals.mkdir(parents=True)
    (stored,) = RELEASED.glob("*.jsonl")
    shutil.copy(stored, workspace.journals)
    (entry,) = read_open_entries(read_journal_files(workspace))
    written = json.loads(stored.read_text().splitlines()[1])
    assert holds(json.loads(json.dumps(entry.record, default=vars)), written)
    assert Site.model_validate(entry.journal.header["site"]).nodes["a100"].gpu_mem == 81920


def failed_in_the_first_release(reason):
    return parse_record({"id": "a", "rule": "train", "phase": "failed", "reason": reason})


@pytest.mark.parametrize(
    ("code", "cause"), [("137", Cause.KILLED), ("0 (signal 9)", Cause.KILLED), ("1", None)]
)
def test_an_old_failure_gets_its_cause_from_its_sentence(code, cause):
    assert failed_in_the_first_release(f"ended as FAILED with exit code {code}").cause is cause


def test_an_old_refusal_is_split_into_errors_and_options():
    record = failed_in_the_first_release(
        "was not accepted by sbatch:\nno\nnever\nOptions: -p a\nbad QoS\nOptions: -p b -q c"
    )
    assert (record.reason, record.cause) == ("was not accepted by sbatch", Cause.REFUSED)
    assert record.refusals == [Refusal("no\nnever", "-p a"), Refusal("bad QoS", "-p b -q c")]
    assert parse_record(json.loads(json.dumps(record, default=vars))) == record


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
    sample, state = RELEASED / "queued", Workspace.of(lab.folder).root
    lab.site = str(shutil.copy(sample / "site.yaml", lab.folder))
    shutil.copy(sample / "Snakefile", lab.folder)
    for path in filter(Path.is_file, (sample / "state").rglob("*")):
        text = path.read_text().replace("/data/run", str(lab.folder))
        lab.write(
            text.replace("/opt/venv/bin", str(BIN)), state / path.relative_to(sample / "state")
        )
    (state / "notices").mkdir()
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
