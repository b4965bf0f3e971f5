"""The supervisor's threads, with no Slurm."""

import logging
from dataclasses import MISSING, fields
from unittest.mock import Mock

import pytest

from snakemake_executor_plugin_gpuhpc import clock
from snakemake_executor_plugin_gpuhpc.scheduling.supervisor import Supervisor
from snakemake_executor_plugin_gpuhpc.verbose import debug_log


def test_ten_errors_in_a_row_end_the_run_and_nine_do_not(caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, debug_log.name)
    monkeypatch.setattr(clock, "sleep", Mock())
    supervisor = Supervisor(*(Mock() for each in fields(Supervisor) if each.default is MISSING))
    supervisor.table.is_closing = False
    supervisor.on_crash.side_effect = lambda _: supervisor._begin_closing()
    steps = [*["fails"] * 9, "works", *["fails"] * 10]

    def step():
        if not steps:
            pytest.fail("the run goes on")  # which no `except Exception` catches
        if steps.pop(0) == "fails":
            raise KeyError("a bug")

    supervisor._repeat(step)
    assert not steps and supervisor.on_crash.call_count == 1
    assert "Traceback" in caplog.text and 'raise KeyError("a bug")' in caplog.text
