"""The program of the self-test's job: python -m ...doctor.probe, in its workflow's folder.

At its first start it times the shared file system, and then saves when it is warned, as a training
program does. At its next start it looks for what it has saved.
"""

import json
import os
import signal
import time
from pathlib import Path
from typing import NamedTuple

from ..protocol.atomic import write_atomically
from ..protocol.shared_files import file_system_time, refresh

QUESTION, MEASURED, RESUMED = "question", "measured.json", "resumed"
ANSWERS = ("refreshed/answer", "plain/answer")  # in two folders, since each has its own cache
PATIENCE_SECONDS = 70  # NFS keeps a folder in its cache for up to a minute
SAVE_SECONDS = 3
_PAUSE_SECONDS = 0.1


class Measured(NamedTuple):
    """Each delay is from the question until the login node's answer was seen."""

    refreshed_delay: float | None
    plain_delay: float | None
    clock_error: float  # against the file system's clock


def main(folder: Path) -> None:
    checkpoint = Path(os.environ["GPUHPC_CHECKPOINT_DIR"], "checkpoint")
    refresh([folder / MEASURED])
    if (folder / MEASURED).exists():
        if checkpoint.exists():
            (folder / RESUMED).touch()
        return
    warnings: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: warnings.append(number))
    write_atomically({folder / MEASURED: json.dumps(_measure(folder, warnings))})
    while not warnings:
        time.sleep(_PAUSE_SECONDS)
    time.sleep(SAVE_SECONDS)
    checkpoint.write_text("saved")


def _measure(folder: Path, warnings: list[int]) -> Measured:
    refreshed, plain = answers = [folder / name for name in ANSWERS]
    for answer in answers:
        answer.parent.mkdir(exist_ok=True)
    missing = [path for path in answers if not path.exists()]  # which puts that into the cache
    (folder / QUESTION).touch()
    began = time.monotonic()
    delays: dict[Path, float] = {}
    while missing and not warnings and (seconds := time.monotonic() - began) < PATIENCE_SECONDS:
        refresh([refreshed])
        delays |= {path: seconds for path in missing if path.exists()}
        missing = [path for path in missing if path not in delays]
        time.sleep(_PAUSE_SECONDS)
    clock_error = time.time() - file_system_time(folder)
    return Measured(delays.get(refreshed), delays.get(plain), clock_error)


if __name__ == "__main__":
    main(Path.cwd())
