"""A cluster, described in Slurm's own words."""

from dataclasses import dataclass, field

DEFAULT_ACCOUNT = "sandbox"
PLAIN_ACCOUNTING = (
    f"add account {DEFAULT_ACCOUNT}",
    f"add user {{user}} account={DEFAULT_ACCOUNT}",
)


@dataclass(frozen=True)
class Layout:
    """Holds no paths, ports or addresses: the sandbox adds those when it starts."""

    nodes: tuple[str, ...]
    """slurm.conf lines, such as `NodeName=g[1-2] CPUs=8 RealMemory=64000 Gres=gpu:a100:4`."""

    partitions: tuple[str, ...] = ("PartitionName=main Nodes=ALL Default=YES",)
    """slurm.conf lines."""

    gres: tuple[str, ...] = ()
    """gres.conf lines, whose `File=` devices become placeholders. None: made from the nodes."""

    accounting: tuple[str, ...] = PLAIN_ACCOUNTING
    """Arguments of sacctmgr, one command each. `{user}` stands for the current user."""

    job_submit: str = ""
    """The text of job_submit.lua."""

    settings: dict[str, str] = field(default_factory=dict)
    """slurm.conf keys that replace the sandbox's own. An empty value takes the key out."""

    extra_lines: tuple[str, ...] = ()
    """Added to slurm.conf as they are."""

    cluster: str = "sandbox"

    preemptor: tuple[str, ...] = ()
    """The sbatch options that let a job preempt others, such as `--partition=owners`."""


def fields_of(line: str) -> dict[str, str]:
    """The `Key=value` words of a line of Slurm's, with the keys in lower case."""
    pairs = (word.partition("=") for word in line.split() if "=" in word)
    return {key.lower(): value for key, _, value in pairs}
