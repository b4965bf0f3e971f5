"""Save after a warning. The helper would die of one, as a data loader's worker does."""

import os
import signal
import sys
import time

name = sys.argv[1]
helper = os.posix_spawnp("sleep", ["sleep", "1d"], os.environ)
warnings = []
signal.signal(signal.SIGTERM, lambda *_: warnings.append(True))
os.mkdir(f"ready/{name}")
while not warnings:
    time.sleep(1)
time.sleep(5)  # the save, during which a second warning would arrive
helpers = int(os.waitpid(helper, os.WNOHANG)[0] == 0)
os.kill(helper, signal.SIGKILL)
for path in (f"{os.environ['GPUHPC_CHECKPOINT_DIR']}/state", f"seen/{name}.saved"):
    with open(path, "w") as file:
        file.write(
            f'{{"name": "{name}.saved", "warnings": {len(warnings)}, "helpers": {helpers}}}\n'
        )
