"""What format 1 stored must open whole in every later release. Never edit tests/released."""

import json
import shutil

from harness import REPO

from snakemake_executor_plugin_gpuhpc.jobs.journal import read_controllers, read_open_entries
from snakemake_executor_plugin_gpuhpc.jobs.workspace import Workspace
from snakemake_executor_plugin_gpuhpc.site.model import Site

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
    (entry,) = read_open_entries(read_controllers(workspace))
    written = json.loads(stored.read_text().splitlines()[1])
    assert holds(json.loads(json.dumps(entry.record, default=vars)), written)
    assert Site.model_validate(entry.controller.header["site"]).nodes["a100"].gpu_mem == 81920
