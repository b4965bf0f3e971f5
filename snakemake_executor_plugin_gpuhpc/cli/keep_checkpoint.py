"""Carry a checkpoint over to a job whose code, params or inputs have changed.

The job uses this folder at its next start. No file is moved or removed.
"""

import argparse
from pathlib import Path

from ..errors import GpuhpcError
from ..runner.checkpointing import checkpoints


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="the checkpoint folder that Snakemake named")


def run(args: argparse.Namespace) -> int:
    folder = args.folder.absolute()
    if folder.parts[-4:-2] != ("gpuhpc", "checkpoints"):
        raise GpuhpcError(
            f"{args.folder} is not a job's checkpoint folder. Give the folder that Snakemake "
            "named; it has the form .snakemake/gpuhpc/checkpoints/JOB/VERSION."
        )
    if not folder.is_dir():
        raise GpuhpcError(
            f"{args.folder} does not exist. A checkpoint is removed when its job succeeds."
        )
    checkpoints.keep(folder)
    print(
        "The job will continue from this checkpoint at its next start. If it is running now, stop "
        "Snakemake with Ctrl-C and start it again."
    )
    return 0
