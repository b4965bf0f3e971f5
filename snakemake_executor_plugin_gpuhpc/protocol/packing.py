"""The file that says which of a submission's tasks share an allocation."""

import json
from pathlib import Path
from typing import NamedTuple

from ..debug import ignoring


class Packing(NamedTuple):
    """How the jobs of one sbatch call share Slurm jobs. A call with no packs has no such file."""

    size: int  # the jobs in a full pack
    jobs: int
    format: int = 1

    @property
    def packs(self) -> int:
        return -(-self.jobs // self.size)

    def members(self, pack: int) -> range:
        return range(pack * self.size, min(self.jobs, (pack + 1) * self.size))

    def write(self, folder: Path) -> None:
        (folder / "packing").write_text(json.dumps(self._asdict()))

    @classmethod
    def read(cls, folder: Path) -> "Packing | None":
        with ignoring(FileNotFoundError):
            return cls(**json.loads((folder / "packing").read_bytes()))
        return None
