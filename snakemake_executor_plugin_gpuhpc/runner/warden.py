"""Run Snakemake as a child, and stand between it and Slurm's signals.

After a warning nothing that the program writes can be trusted, even if it exits 0. So Snakemake
is killed at once, which leaves its outputs marked incomplete, while the program is kept alive
until it has saved.
"""

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable
from typing import Any

from . import inner
from .sentinel import Sentinel
from .task import Task
from .usage import Meter

_WARNINGS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT, signal.SIGHUP)
_SIGNAL_SPREAD_SECONDS = 0.3  # for one signal of Slurm's to reach all of a job's processes
_SLOW_SPREAD_SECONDS = 3  # the same on a busy node
_LEFTOVER_SECONDS = 2
_CLOCK_SECONDS = 0.5
_SUSPENSION_SECONDS = 5
_TICK_SECONDS = 0.05
_PR_SET_CHILD_SUBREAPER = 36


class Warden:
    def __init__(
        self, task: Task, on_warning: Callable[[str], None], deadline: float | None
    ) -> None:
        self.warning = ""
        self.warned_at = 0.0
        self.usage: dict[str, Any] = {}
        self._task = task
        self._on_warning = on_warning
        self._deadline = deadline
        self._last_look = time.monotonic()
        self._signalled = False
        self._code: int | None = None
        self._snakemake = 0
        self._sentinel: Sentinel | None = None
        self._helpers: set[int] = set()

    def run(self) -> int:
        """Snakemake's exit code. Look at `warning` before believing it."""
        _adopt_orphans()
        self._snakemake = os.fork()
        if self._snakemake == 0:
            inner.run_and_exit(self._task)
        wakeup = self._listen_for_signals()
        meter = Meter(self._task.gpus if self._task.measure else 0, self._task.vendor)
        if meter.pid:
            self._helpers.add(meter.pid)
        if self._task.may_be_preempted:
            with contextlib.suppress(OSError):
                self._sentinel = Sentinel()
                self._helpers.add(self._sentinel.process.pid)

        warning = self._watch(wakeup)
        self.warned_at = time.time()
        if warning:
            self._let_program_save(warning)
        self.usage = meter.stop()
        if self._sentinel and self._sentinel.dismiss():
            self.warning = self.warning or "grace"
        if self._signalled:
            self.warning = self.warning or "signal"
        assert self._code is not None
        return self._code if self._code >= 0 else 128 - self._code

    def _listen_for_signals(self) -> int:
        def note(number: int, frame: object) -> None:
            self._signalled |= number != signal.SIGCHLD

        readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
        for number in (*_WARNINGS, signal.SIGCHLD):
            signal.signal(number, note)
        return readable

    def _watch(self, wakeup: int) -> str:
        """Until Snakemake ends or a warning comes."""
        while True:
            has_ended = self._reap(os.WNOHANG)
            if self._signalled or self._code == -signal.SIGTERM:
                return "signal"
            if has_ended:
                return ""
            if self._is_slice_over():
                return "slice"
            left = None if self._deadline is None else _CLOCK_SECONDS
            listening = (
                [self._sentinel.fileno()] if self._sentinel and self._sentinel.is_listening else []
            )
            ready, _, _ = select.select([wakeup, *listening], [], [], left)
            if wakeup in ready:
                os.read(wakeup, 4096)
                self._reap_orphans()
            elif ready and self._sentinel and self._sentinel.was_warned():
                return "grace"

    def _is_slice_over(self) -> bool:
        if self._deadline is None:
            return False
        now = time.monotonic()
        if now - self._last_look > _SUSPENSION_SECONDS:
            self._deadline += now - self._last_look  # Slurm's clock stops while a job is suspended
        self._last_look = now
        return now >= self._deadline

    def _reap(self, flags: int) -> bool:
        if self._code is None:
            pid, status = os.waitpid(self._snakemake, flags)
            self._code = os.waitstatus_to_exitcode(status) if pid else None
        return self._code is not None

    def _reap_orphans(self) -> None:
        while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if child.si_pid == self._snakemake:
                return
            os.waitpid(child.si_pid, 0)

    def _let_program_save(self, warning: str) -> None:
        from . import programs  # psutil is slow to import, and most jobs never come here

        self.warning = warning
        if warning != "slice":
            _wait_until(lambda: self._reap(os.WNOHANG), _SIGNAL_SPREAD_SECONDS)
            if self._code is None and programs.is_job_ending():
                _wait_until(lambda: self._reap(os.WNOHANG), _SLOW_SPREAD_SECONDS)
            self._reap(os.WNOHANG)
        if self._code is None:
            os.kill(self._snakemake, signal.SIGKILL)
            self._reap(0)
        if self._code == -signal.SIGTERM:
            self.warning = warning = "signal"  # the final one, which the sentinel heard first
        # If TERM killed Snakemake, the program has had it too; a second could spoil its saving.
        number = signal.Signals[f"SIG{self._task.checkpoint_signal}"]
        running = programs.running_programs(self._helpers)
        saving = programs.listeners(running, number)
        if not (number == signal.SIGTERM and self._code == -signal.SIGTERM):
            programs.deliver(running, number, steps_heard=warning == "grace")
        self._on_warning(warning)
        # Slurm's KILL, at the end of the grace time or the time limit, bounds this wait.
        _wait_until(lambda: not any(map(programs.is_running, saving)), None)
        _wait_until(lambda: not programs.running_programs(self._helpers), _LEFTOVER_SECONDS)
        for leftover in programs.running_programs(self._helpers):
            with contextlib.suppress(ProcessLookupError):
                os.kill(leftover.pid, signal.SIGKILL)


def _wait_until(condition: Callable[[], bool], seconds: float | None) -> None:
    began = time.monotonic()
    while not condition() and (seconds is None or time.monotonic() - began < seconds):
        time.sleep(_TICK_SECONDS)


def _adopt_orphans() -> None:
    """A program whose shell has died must stay ours, to be found and waited for."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
