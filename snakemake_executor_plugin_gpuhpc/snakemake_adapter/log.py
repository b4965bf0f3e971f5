"""Write our messages to Snakemake's log."""

import logging
from collections.abc import Sequence
from typing import Any

from ..state.record import Record


class SnakemakeLog(logging.Handler):
    """Put "gpuhpc:" before each message. As a handler, this also takes our debug lines."""

    def __init__(self, logger: Any) -> None:
        super().__init__()
        self._logger = logger
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.debug(f"gpuhpc debug: {self.format(record)}")

    def info(self, message: str) -> None:
        self._logger.info(f"gpuhpc: {message}")

    def warning(self, message: str) -> None:
        self._logger.warning(f"gpuhpc: {message}")

    def error(self, message: str) -> None:
        self._logger.error(f"gpuhpc: {message}")

    def once(self, message: str) -> None:
        """Give a warning, unless the same one was given before."""
        if message not in self._said:
            self._said.add(message)
            self.warning(message)


def first_few(items: Sequence[str], most: int) -> str:
    return ", ".join([*items[:most], *(["..."] if items[most:] else [])])


def list_jobs(records: Sequence[Record]) -> str:
    return first_few([f"{r.job_id or r.allocation.token} ({r.label})" for r in records], 20)
