"""No exit code of the user's program is taken for one of gpuhpc's own."""

import pytest
from harness import WHOLE, until


def test_a_packed_job_fails_and_is_retried_while_its_neighbour_runs(workflow_on):
    whole = workflow_on(WHOLE, KillWait="30")
    whole.write(f"""
        rule all:
            input: expand("out/{{code}}", code=[0, 75, 85, 143])
        rule train:
            output: touch("out/{{code}}")
            resources: gpu=1, mem_mb=1000, resumable=True, runtime=20, time_slice=10
            shell: "[ {{wildcards.code}} != 0 ] || {until("go")}; "
                   "mkdir tried.{{wildcards.code}} || exit 0; exit {{wildcards.code}}"
    """)
    run = whole.start("--retries=1")
    run.wait_for(lambda: len(list(whole.folder.glob("out/*"))) == 3, "the retries")
    whole.touch("go")
    text = run.finish()
    assert all(f"with exit code {code}" in text for code in (75, 85, 143))
    assert "finished slice" not in text and "preempted" not in text


@pytest.mark.slow
@pytest.mark.parametrize("code", [75, 85, 143])
@pytest.mark.parametrize("body", ['shell: "exit {}"', "run: import os; os._exit({})"])
def test_a_job_of_its_own_fails_at_once(lab, body, code):
    lab.write(f"""
        rule train:
            output: touch("model")
            resources: resumable=True, runtime=20, time_slice=10, slurm_partition="requeue"
            {body.format(code)}
    """)
    text = lab.run(code=1)
    assert "ended as FAILED" in text and "after a signal" not in text
    assert len(lab.submissions()) == 1
