"""Run the watchdog of a detached run: its arguments are FOLDER [ID_OF_THE_JOB_BEFORE]."""

import sys
from pathlib import Path

from ..protocol.detached import DetachedRun
from .watchdog import Watchdog

sys.exit(Watchdog(DetachedRun(Path(sys.argv[1]))).run(predecessor=next(iter(sys.argv[2:]), None)))
