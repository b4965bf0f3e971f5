"""What the script of an sbatch call tells a later run, and the logs that Slurm opens beside it."""

import re
from collections.abc import Iterable, Sequence

from .workspace import SCRIPT, TOKEN

# The path of a script, as squeue shows it. The groups are the working directory and the token.
SCRIPT_PATH = re.compile(rf"(.*)/\.snakemake/gpuhpc/jobs/({TOKEN.pattern})/{re.escape(SCRIPT)}")
_KEYS_OF_A_TASK = re.compile(r"^# Task (\d+): (.*)$", re.MULTILINE)


def key_lines(tasks: Iterable[tuple[int | None, Sequence[str]]]) -> list[str]:
    """Return comments with each task's array index and `Record.keys`. Slurm keeps the script."""
    return [
        "# Digests of each task's jobs and outputs, for when this folder's state is deleted.",
        *(f"# Task {index or 0}: {' '.join(keys)}" for index, keys in tasks),
    ]


def keys_in_script(script: str) -> dict[int, list[str]]:
    """Return the keys by array index. A script of the first release has none."""
    found: dict[int, list[str]] = {}
    for index, keys in _KEYS_OF_A_TASK.findall(script):  # a pack has a line for each of its jobs
        found.setdefault(int(index), []).extend(keys.split())
    return found


def log_link_name(index: int | str | None) -> str:
    """Name the link to the log of an array's task, since --output is one pattern for them all."""
    return f"{index or 0}.log"


def pack_log_name(index: int | str | None) -> str:
    """Name the log of a pack, with its array index if it has one. Its jobs have their own logs."""
    return "pack.log" if index is None else f"pack-{index}.log"
