"""Find the programs that a sandbox needs."""

import os
import shutil
import sys

from ..errors import GpuhpcError

# An ordinary user's PATH lacks these.
_DAEMON_FOLDERS = ("/usr/local/sbin", "/usr/sbin", "/sbin", "/usr/libexec")
DEBIAN_PACKAGES = {
    "munged": "munge",
    "mariadb-install-db": "mariadb-server",
    "mariadbd": "mariadb-server",
    "slurmdbd": "slurmdbd slurm-wlm-mysql-plugin",
    "slurmctld": "slurmctld slurm-wlm-basic-plugins",
    "slurmd": "slurmd",
    **dict.fromkeys(("sbatch", "srun", "salloc", "scancel", "scontrol"), "slurm-client"),
    **dict.fromkeys(("squeue", "sinfo", "sacct", "sacctmgr"), "slurm-client"),
}


class SandboxError(GpuhpcError):
    """The sandbox cannot start, or cannot do what was asked."""


def find_programs() -> dict[str, str]:
    """Return the path of each program, or raise an error that says what to install."""
    if sys.platform != "linux":
        raise SandboxError("the sandbox needs Linux, as Slurm does.")
    path = os.pathsep.join((os.environ.get("PATH", os.defpath), *_DAEMON_FOLDERS))
    found = {name: where for name in DEBIAN_PACKAGES if (where := shutil.which(name, path=path))}
    if missing := [name for name in DEBIAN_PACKAGES if name not in found]:
        packages = " ".join(dict.fromkeys(DEBIAN_PACKAGES[name] for name in missing))
        raise SandboxError(
            f"the sandbox needs programs that are not installed: {', '.join(missing)}.\n"
            f"On Debian: sudo apt-get install {packages}"
        )
    return {name: os.path.abspath(where) for name, where in found.items()}
