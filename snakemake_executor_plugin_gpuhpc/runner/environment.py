"""Read Slurm's environment variables, and build those that a rule's program gets."""

import os
from collections.abc import Mapping

from ..protocol.task import TMPDIR_VARIABLE, Task

DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
PACK_SLOT = "GPUHPC_PACK_SLOT"  # set in a job that shares its Slurm job
_FOR_CONTAINERS = (
    *DEVICE_VARIABLES,
    *("GPUHPC_SITE", "GPUHPC_GPU_MODEL", "GPUHPC_RESTART_COUNT", "GPUHPC_CHECKPOINT_DIR"),
    *("MASTER_ADDR", "MASTER_PORT", TMPDIR_VARIABLE),
)
_GPU_FLAGS = {"nvidia": "--nv", "amd": "--rocm"}
_PORTS = range(20_000, 30_000)  # below the ports that Linux hands out by itself


def restart_count(variables: Mapping[str, str]) -> int:
    return int(variables.get("SLURM_RESTART_COUNT", "0"))


def own_job_id(variables: Mapping[str, str]) -> str:
    """Return the id by which Slurm's commands address this job alone."""
    # The last task of an array has the array's own SLURM_JOB_ID, which addresses all its tasks.
    if array := variables.get("SLURM_ARRAY_JOB_ID"):
        return f"{array}_{variables['SLURM_ARRAY_TASK_ID']}"
    return variables.get("SLURM_JOB_ID", "")


def device_variable(vendor: str | None) -> str:
    """Name the variable that selects this vendor's GPUs."""
    return "ROCR_VISIBLE_DEVICES" if vendor == "amd" else "CUDA_VISIBLE_DEVICES"


def job_environment(task: Task, restarts: int, inherited: Mapping[str, str]) -> dict[str, str]:
    variables = {
        **task.environment,
        "GPUHPC_RESTART_COUNT": str(restarts),
        "GPUHPC_CHECKPOINT_DIR": task.members[0].checkpoint_dir,
    }
    if "MASTER_ADDR" not in inherited:
        variables["MASTER_ADDR"] = os.uname().nodename
    if "MASTER_PORT" not in inherited:
        number = int(inherited.get("SLURM_JOB_ID", 0)) + int(inherited.get(PACK_SLOT, 0))
        variables["MASTER_PORT"] = str(_PORTS[number % len(_PORTS)])
    return variables


def gpu_flag(vendor: str | None, apptainer_args: str) -> str:
    """Return the Apptainer flag that passes the job's GPUs through, unless the user has set it."""
    flag = _GPU_FLAGS.get(vendor or "", "")
    return "" if flag in apptainer_args.split() else flag


def for_containers(variables: Mapping[str, str]) -> dict[str, str]:
    """Return prefixed copies of our variables, which reach a container even under --cleanenv."""
    return {
        f"{prefix}{name}": variables[name]
        for name in _FOR_CONTAINERS
        if name in variables
        for prefix in ("APPTAINERENV_", "SINGULARITYENV_")
    }
