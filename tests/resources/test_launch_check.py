"""What a rule with several GPUs or tasks is given, and told."""

import pytest
from harness import FIRST_SITES

from snakemake_executor_plugin_gpuhpc.placement.place import place
from snakemake_executor_plugin_gpuhpc.resources.launch_check import launch_warning
from snakemake_executor_plugin_gpuhpc.resources.parse import read_request
from snakemake_executor_plugin_gpuhpc.site.load import load_site

TWO_TASKS = {"gpu": 2, "tasks_per_node": 2}


@pytest.mark.parametrize("site", FIRST_SITES)
def test_lightning_is_told_who_starts_the_ranks(site):
    def variables(resources):
        return dict(place(read_request(resources), load_site(site))[0].environment)

    assert variables({"gpu": 2})["SLURM_JOB_NAME"] == "interactive"
    assert variables(TWO_TASKS)["SLURM_NTASKS_PER_NODE"] == "2"
    assert "SLURM_JOB_NAME" not in variables(TWO_TASKS)


@pytest.mark.parametrize(
    ("command", "resources", "words"),
    [
        ("python train.py {params.rate}", TWO_TASKS, "starts only one process"),
        (None, TWO_TASKS, "starts only one process"),
        ("srun torchrun train.py", TWO_TASKS, "starts 2 launchers on each node"),
        ("torchrun --nnodes 2 train.py {params.rate}", {"gpu": 2, "nodes": 2}, "runs on one"),
        ("srun python train.py", TWO_TASKS, None),
        ("{params.launcher} python train.py", TWO_TASKS, None),
        ("torchrun train.py", TWO_TASKS, None),
        ("srun torchrun train.py", {"gpu": 4, "nodes": 2}, None),
        ("python train.py", {"gpu": 2}, None),
    ],
)
def test_a_layout_that_would_hang_gets_a_note(command, resources, words):
    note = launch_warning(command, read_request(resources), is_script=command is None)
    assert words in note if words else note is None


@pytest.mark.slow
def test_the_run_shows_the_note(lab):
    lab.write("""
        rule train:
            output: touch("model")
            resources: gpu=2, tasks_per_node=2
            shell: "true"
    """)
    assert "rule train: it asks for 2 tasks but starts only one process" in lab.run()
