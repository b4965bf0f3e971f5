"""Show what this workflow's jobs are doing, by rule and by job.

It reads the journal, so it works during a run and after it. Slurm is asked only about jobs that
no running Snakemake follows, and once a minute at most. Exits 0 whatever the jobs' states.
"""

import argparse
import json
import os
import shutil
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..reporting.history import History
from ..reporting.status import STATES, Standing, standing_of
from ..units import count_of
from .output import print_json, print_table, printable

_ALWAYS_SHOWN = STATES[:5]
_MOST_URGENT_FIRST = ("failed", "stranded", "preempted", "running", "waiting", "cancelled", "done")
_JOBS_TO_LIST = 40
_REFRESH_SECONDS = 2
_CLEAR_SCREEN = "\x1b[H\x1b[J"


def add_directory(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-d",
        "--directory",
        type=Path,
        default=Path(),
        help="the workflow's working directory (default: this one)",
    )


def open_history(args: argparse.Namespace) -> History:
    return History(args.directory, lambda message: print(f"warning: {message}", file=sys.stderr))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_directory(parser)
    parser.add_argument("--all", action="store_true", help="list every job, of earlier runs too")
    parser.add_argument("--watch", action="store_true", help="refresh until nothing is left to run")
    parser.add_argument(
        "--json", action="store_true", help="print JSON; with --watch, a line for each change"
    )


def run(args: argparse.Namespace) -> int:
    history = open_history(args)
    is_screen = args.watch and sys.stdout.isatty() and not args.json
    shown: object = None
    while True:
        jobs, now = [job for job in history.read() if args.all or job.is_recent], time.time()
        standings = [standing_of(job, history, now) for job in jobs]
        controllers = [str(controller) for controller in history.alive]
        news = controllers, [(s.state, s.job_id, s.slurm_reason, s.preemptions) for s in standings]
        if is_screen or news != shown:
            if not args.json:
                print(_CLEAR_SCREEN if is_screen else "\n" if shown else "", end="")
                _print_tables(standings, controllers, is_screen=is_screen, is_whole=args.all)
            elif args.watch:
                print(json.dumps(_as_json(standings, controllers, now)))
            else:
                print_json(_as_json(standings, controllers, now))
            sys.stdout.flush()
        shown = news
        if not (args.watch and (controllers or any(s.is_in_play for s in standings))):
            return 0
        time.sleep(_REFRESH_SECONDS)


def _by_rule(standings: Sequence[Standing]) -> dict[str, Counter[str]]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for standing in standings:
        counts[standing.rule][standing.state] += 1
    return counts


def _as_json(standings: Sequence[Standing], controllers: list[str], now: float) -> object:
    total = Counter(standing.state for standing in standings)
    return {
        "format": 1,
        "time": round(now),
        "controllers": controllers,
        "total": {state: total[state] for state in STATES},
        "rules": [
            {"rule": rule, **{state: counts[state] for state in STATES}}
            for rule, counts in _by_rule(standings).items()
        ],
        "jobs": [vars(standing) for standing in standings],
    }


def _print_tables(
    standings: Sequence[Standing], controllers: list[str], *, is_screen: bool, is_whole: bool
) -> None:
    print(
        f"Snakemake is running: {', '.join(controllers)}" if controllers else "No run is going on."
    )
    if orphans := sum(s.is_in_play and not s.has_controller for s in standings):
        print(
            f"Nothing follows {count_of(orphans, 'job')} in Slurm. Run Snakemake again to "
            "re-attach, or: gpuhpc cancel"
        )
    if not standings:
        return
    rules, total = _by_rule(standings), Counter(standing.state for standing in standings)
    states = [state for state in STATES if state in _ALWAYS_SHOWN or total[state]]
    rows = [*rules.items(), *([("total", total)] if len(rules) > 1 else [])]
    print()
    print_table(["rule", *states], ([printable(r), *(n[s] for s in states)] for r, n in rows))

    room = len(standings) if is_whole else _JOBS_TO_LIST
    if is_screen:
        room = max(3, (shutil.get_terminal_size().lines - len(rows) - 8) // 2)
    listed = sorted(standings, key=lambda standing: _MOST_URGENT_FIRST.index(standing.state))[:room]
    print()
    # Not a table: a path that is folded into a cell cannot be copied.
    width = max(len(standing.job_id or "-") for standing in listed)
    for each in listed:
        print(
            printable(f"{each.state:9} {each.job_id or '-':{width}}  {each.label}: {each.detail}")
        )
        if each.job_id and each.log:
            print(printable(f"{'':{width + 11}} log: {_short_path(each.log)}"))
    if len(standings) > room:
        print(f"... and {len(standings) - room} more; --all lists them")


def _short_path(path: str) -> str:
    return path.removeprefix(os.getcwd().rstrip(os.sep) + os.sep)
