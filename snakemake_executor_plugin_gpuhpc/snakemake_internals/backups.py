"""Make the backups from which Snakemake restores update() outputs after a failure.

They are not to be trusted for longer than that. `unfinished` has those that survive a kill.
"""

from pathlib import Path
from typing import Any

from snakemake.io import is_flagged


def back_up_updated_outputs(job: Any) -> None:
    """Back the outputs up as they are. Snakemake removes a failed job's output that has none."""
    discard_backups(job)
    for path in filter(Path.exists, _updated_outputs(job)):
        job.dag.workflow.persistence.backup_output(path)


def discard_backups(job: Any) -> None:
    """Remove earlier backups. Snakemake fails if that of a folder is still there."""
    for path in _updated_outputs(job):
        job.dag.workflow.persistence.cleanup_backup(path)


def _updated_outputs(job: Any) -> list[Path]:
    keeps_backups = hasattr(job.dag.workflow.persistence, "backup_output")
    return [Path(path) for path in job.output if keeps_backups and is_flagged(path, "update")]
