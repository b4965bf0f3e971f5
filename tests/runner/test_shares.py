"""What a task gets of an allocation that it shares."""

import os
import subprocess
import sys

import psutil
import pytest
from harness import PATIENCE

from snakemake_executor_plugin_gpuhpc.runner.allocation import stand_ins
from snakemake_executor_plugin_gpuhpc.runner.allocation.division import Devices
from snakemake_executor_plugin_gpuhpc.runner.allocation.member_watch import MemberWatch
from snakemake_executor_plugin_gpuhpc.runner.allocation.share import Share
from snakemake_executor_plugin_gpuhpc.slurm.variables import clean_environment

MAX_JOB_ID = 0x03FFFFFF  # Slurm's


def test_ids_are_distinct_ints_that_no_real_job_has():
    allocations = (Share.of({"SLURM_JOB_ID": str(n)}) for n in range(MAX_JOB_ID - 2000, MAX_JOB_ID))
    ids = [int(each.id_of_part(number)) for each in allocations for number in range(64)]
    assert len(set(ids)) == len(ids) and min(ids) > MAX_JOB_ID and max(ids) < 2**31


def test_a_job_that_a_task_submits_does_not_inherit_its_share():
    inside = Share("123456789", "7", "7_0").environment({"SLURM_ARRAY_TASK_ID": "0"})
    assert Share.of(inside).address == "7_0" and "SLURM_ARRAY_TASK_ID" not in inside
    assert Share.of(inside | {"SLURM_JOB_ID": "8"}) == Share("8", "8", "8")


@pytest.mark.parametrize(
    ("whole", "own"),
    [
        ({"HIP": "4,5,6,7"}, {"HIP": "6,7"}),
        ({"HIP": "0,1,2,3", "ROCR": "4,5,6,7"}, {"HIP": "0,1", "ROCR": "6,7"}),
        ({}, {"ROCR": "2,3"}),
    ],
)
def test_amd_gpus_are_divided_in_every_variable(whole, own):
    whole, own = ({f"{k}_VISIBLE_DEVICES": v for k, v in each.items()} for each in (whole, own))
    assert Devices(whole, "amd", 4).selecting([2, 3]) == own


def test_only_the_member_that_exceeds_its_memory_is_killed(tmp_path):
    code = "import sys; held = b'x' * (int(sys.argv[1]) << 20); print(flush=True); input()"
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    share = Share("2", "1", "1", tmpdir=str(tmp_path), mem_mib=60)
    with (
        subprocess.Popen([sys.executable, "-c", code, "20"], **pipes) as modest,
        subprocess.Popen([sys.executable, "-c", code, "100"], **pipes) as greedy,
    ):
        watches = [MemberWatch(share, "member", allocation_mib=500) for _ in range(2)]
        for watch, process in zip(watches, (modest, greedy), strict=True):
            process.stdout.readline()
            watch.processes.append(psutil.Process(process.pid))
            watch.start()
        assert greedy.wait(PATIENCE) == -9
        for watch in watches:
            watch.finish()
        modest.communicate(b"\n")
        assert modest.returncode == 0


def test_inside_a_step_only_the_users_own_settings_are_passed_on():
    kept = dict.fromkeys(("SLURM_MPI_TYPE", "PMIX_MCA_gds", "SRUN_EXPORT_ENV", "SLURM_HINT"), "1")
    names = ("SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_RANK", "PMI_FD", "SLURM_CPU_BIND", "SLURM_GPUS")
    assert clean_environment(kept | dict.fromkeys(names, "1")) == kept


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("scancel ID", ""),
        ("scancel -f ID,5", "5"),
        ("scontrol show job ID", "show job 7"),
        ("squeue -jID -o %L", "-j7 -o %L"),
        ("sbatch --dependency=afterok:ID next.sh ID", "--dependency=afterok:7 next.sh ID"),
        ("scancel ID.0", None),
        ("scancel --signal=USR1 ID", None),
        ("scancel --state=PENDING ID 5", None),
        ("scontrol update JobId=ID TimeLimit=1", None),
    ],
)
def test_no_command_acts_on_the_neighbours(tmp_path, typed, sent):
    """`sent` is what reaches the real command, or None for a refusal."""
    share = Share("123456789", "7", "7", os.getpid(), str(tmp_path))
    argv = typed.replace("ID", share.job_id).split()
    (tmp_path / argv[0]).symlink_to("/bin/echo")
    variables = share.environment({"PATH": str(tmp_path)})
    argv = [sys.executable, "-m", stand_ins.__name__, *argv]
    done = subprocess.run(argv, env=variables, capture_output=True, text=True)
    assert done.stdout.strip() == (sent or "").replace("ID", share.job_id)
    assert done.returncode == ("--gpuhpc-no-packs" in done.stderr) == (sent is None)
    assert bool(share.request()) == (argv[3] == "scancel" and sent is not None)
