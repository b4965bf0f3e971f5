"""Run a detached run's Snakemake, as its watchdog does: python -m ...snakemake_adapter FOLDER."""

import sys
from pathlib import Path

from ..errors import GpuhpcError
from ..protocol.detached import DetachedRun
from .command_line import run_snakemake
from .hand_over import HandOver
from .run_patches import RunPatches

try:
    _run = DetachedRun(Path(sys.argv[1]))
    RunPatches.apply(hand_over=HandOver(_run))
except GpuhpcError as error:
    sys.exit(f"gpuhpc: {error}")
run_snakemake(_run.launch.arguments)
