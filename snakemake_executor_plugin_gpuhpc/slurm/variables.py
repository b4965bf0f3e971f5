"""Say what becomes of the SBATCH_* variables that a user exports.

sbatch reads such a variable only for an option that is not on its command line. Passing one on
therefore makes it a default, which a rule or a profile overrides.
"""

from collections.abc import Iterator, Mapping

ACCOUNT = "SBATCH_ACCOUNT"
# These would add to the rule's own GPUs or cores, fail a CPU job, or
# keep gpuhpc from following the job.
_IGNORED = frozenset(
    f"SBATCH_{name}"
    for name in """
    GRES GPUS GPUS_PER_NODE GPUS_PER_SOCKET GPUS_PER_TASK CPUS_PER_GPU MEM_PER_GPU TRES_PER_TASK
    CLUSTERS ARRAY_INX JOB_NAME INPUT OUTPUT ERROR OPEN_MODE EXPORT GET_USER_ENV REQUEUE NO_REQUEUE
    SIGNAL WAIT DEBUG
    """.split()  # noqa: SIM905
) | {"SLURM_CLUSTERS"}


def is_sbatch_default(name: str) -> bool:
    """Tell whether this variable is passed on to sbatch."""
    return name.startswith("SBATCH_") and name not in _IGNORED


def without_sbatch_defaults(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not is_sbatch_default(name)}


def describe_variables(environment: Mapping[str, str]) -> Iterator[str]:
    """Name the variables that count and those that do not. A value may be a secret."""
    if used := sorted(filter(is_sbatch_default, environment)):
        yield f"used unless a rule or the profile sets the option: {', '.join(used)}"
    if ignored := sorted(_IGNORED.intersection(environment)):
        yield f"ignored, because gpuhpc sets the option for each job: {', '.join(ignored)}"
