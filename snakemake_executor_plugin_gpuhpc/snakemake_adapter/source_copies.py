"""Keep the workflow's files as this run has read them, for the Snakemake inside its jobs."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from ..errors import GpuhpcError
from ..protocol.atomic import write_atomically
from ..snakemake_internals import reads
from ..snakemake_internals.edits import config_copy
from ..snakemake_internals.fingerprint import cached_scripts


class SourceCopies:
    def __init__(self, workflow: Any, folder: Path, config_files: Mapping[str, bytes]) -> None:
        self.folder = folder
        self.read_at = 0.0  # when the workflow was read, by the file system's clock
        self._cache = Path(workflow.sourcecache.runtime_cache_path)
        self._config_files = config_files
        self._has_files_for: set[object] = set()

    def add(self, job: Any) -> None:
        """Copy the files that this job needs. Snakemake's own cache of them ends with the run."""
        needs = job.rule.name, *cached_scripts(job), job.conda_env and job.conda_env.content_hash
        try:
            if needs not in self._has_files_for or not self.folder.is_dir():
                self._copy()
        except OSError as error:
            raise GpuhpcError(f"{self.folder} cannot be written: {error.strerror}") from None
        self._has_files_for.add(needs)

    def _copy(self) -> None:
        if not self.folder.is_dir():
            self.folder.mkdir(mode=0o700, parents=True)  # a config file may hold secrets
            # A process's start time is less exact, by up to a second.
            seen = reads.observed
            began = seen.began if seen.is_complete else psutil.Process().create_time()
            running_for = time.time() - began
            self.read_at = self.read_at or self.folder.stat().st_mtime - running_for
        for name, content in self._config_files.items():
            if not (copy := config_copy(self.folder, name)).exists():
                _write(copy, content)
        for path in filter(Path.is_file, self._cache.rglob("*")):
            _write(self.folder / path.relative_to(self._cache), path.read_bytes())


def _write(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:  # a job may make a script anew
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically({path: content})
