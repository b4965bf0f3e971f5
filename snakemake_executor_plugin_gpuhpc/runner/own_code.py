"""Start more processes from the code that this runner was started from."""

import sys
from pathlib import Path

# Stand-ins for Slurm's commands, which go first on a task's PATH.
BIN = Path(__file__).with_name("allocation") / "bin"


def command(module: str) -> list[str]:
    """Return the arguments that run one of our modules, whatever the environment's Python is."""
    start = f"import runpy, sys; sys.path[:] = {sys.path!r}; "
    start += f"runpy.run_module({module!r}, run_name='__main__', alter_sys=True)"
    return [sys.executable, "-I", "-c", start]
