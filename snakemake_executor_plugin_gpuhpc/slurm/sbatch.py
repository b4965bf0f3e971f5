"""Submit a job or ask when it would start, and classify sbatch's errors."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from pathlib import Path

from ..debug import ignoring
from .commands import CommandResult, Commands


class Outcome(Enum):
    ACCEPTED = auto()
    REFUSED = auto()
    NO_ACCESS = auto()  # refused for this account or partition; another may do
    CAPPED = auto()  # too many jobs are queued; no job was made
    BUSY = auto()  # no job was made; try later
    ARRAY_TOO_LARGE = auto()
    LOST = auto()  # the job may or may not exist, and should be sent again if it does not
    UNAUTHENTICATED = auto()  # like BUSY, but the cause may be on the user's side and last
    NOT_SENT = auto()  # sbatch could not be run
    UNCLEAR = auto()  # the job may exist; if it does not, it was refused


@dataclass(frozen=True)
class SbatchResult:
    outcome: Outcome
    text: str = ""
    job_id: str | None = None
    cluster: str | None = None
    start: float | None = None

    @property
    def summary(self) -> str:
        """The error from sbatch and the site's plugins, on one line."""
        lines = (line.strip() for line in _BOILERPLATE.sub("", self.text).splitlines())
        return "; ".join(dict.fromkeys(filter(None, lines))) or "Unspecified error"

    @property
    def refuses_a_name(self) -> bool:
        """Whether the job names something that is not there for this user, whatever its size."""
        return self.outcome in (Outcome.NO_ACCESS, Outcome.REFUSED) and bool(
            _UNKNOWN_NAME.search(self.text)
        )


# The texts are from Slurm's slurm_errno.c and sbatch.c, 22.05 to 26.05.
# The first match decides. The general policy line always mentions the submit limit, so a cap is
# known only by the MaxSubmit or GrpSubmit line before it.
_ERROR_PATTERNS = {
    Outcome.LOST: r"timed out|Zero Bytes were|\((send|receive|shutdown) failure\)"
    r"|Connection (reset|forced closed)|Message (send|receive) failure|Unexpected message"
    r"|Communication shutdown|missing socket|Header lengths are longer|Insane message length"
    r"|Unable to process .*file descriptor|(Read|Write) would block|Broken pipe",
    Outcome.UNAUTHENTICATED: r"Protocol authentication error|authentication credential"
    r"|Cannot unpack credential|Munge (en|de)code failed",
    Outcome.CAPPED: r"MaxSubmit|GrpSubmit",
    Outcome.BUSY: r"connect failure|temporarily unavailable|temporarily unable|try again"
    r"|Rate limit exceeded|standby mode|submissions disabled|partition not available"
    r"|Problem talking to the database|open persistent connection|Unable to connect to database"
    r"|Communication connection failure|Connection (refused|rejected)|MaxJobCount limit reached"
    r"|I/O error writing script|job queue full|temporarily disabled",
    Outcome.ARRAY_TOO_LARGE: r"Invalid job array specification",
    Outcome.NO_ACCESS: r"Invalid account|Invalid partition|not permitted to use|Access/permission"
    r"|Multiple partition",
    Outcome.REFUSED: r"submission failed|allocation failure|Invalid|unrecognized option"
    r"|mutually exclusive|too long",
}
_UNKNOWN_NAME = re.compile(
    r"Invalid (qos|account|feature|generic resource|license|node name|wckey)"
    r"|reservation is invalid|denied to requested reservation|not permitted to use",
    re.IGNORECASE,
)
_BOILERPLATE = re.compile(r"sbatch: (error: )?|allocation failure: (Unspecified error)?")
_RETRYING = re.compile(r"^sbatch: .*, (?:sleeping and )?retrying$", re.M)
_SITE_OUTCOMES = {"refused": Outcome.REFUSED, "later": Outcome.BUSY, "lost": Outcome.LOST}
_JOB_ID = re.compile(r"^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?\s*$", re.M)
_START = re.compile(r"Job \d+ to start at (\S+)")


def submit(
    commands: Commands,
    options: Sequence[str],
    script: Path,
    variables: Mapping[str, str],
    command: str = "sbatch",
) -> SbatchResult:
    if variables and "--export=NONE" in options:  # sbatch takes their values from its environment
        options = [*options, f"--export={','.join(variables)}"]
    if any(each.startswith("--array=") for each in options):  # or one mail comes, for all of it
        options = [f"{o},ARRAY_TASKS" if o.startswith("--mail-type=") else o for o in options]
    argv = [os.path.expanduser(os.path.expandvars(command)), "--parsable", *options, str(script)]
    return parse_submission(commands.run(argv, for_job=variables))


def probe(commands: Commands, options: Sequence[str], command: str = "sbatch") -> SbatchResult:
    """Run `sbatch --test-only`, which submits nothing."""
    argv = [os.path.expanduser(os.path.expandvars(command)), "--test-only", *options, "--wrap=true"]
    return parse_probe(commands.run(argv))


def parse_submission(reply: CommandResult) -> SbatchResult:
    found = set(_JOB_ID.findall(reply.stdout))
    if reply.code == 0 and len(found) == 1:
        job_id, cluster = found.pop()
        return SbatchResult(Outcome.ACCEPTED, job_id=job_id, cluster=cluster or None)
    return _failure(reply)


def with_site_meaning(answer: SbatchResult, meanings: Mapping[str, str]) -> SbatchResult:
    """Let the site file's `sbatch_errors` overrule what an error is taken to mean."""
    for text, meaning in meanings.items():
        if text.lower() in answer.text.lower():
            return SbatchResult(_SITE_OUTCOMES[meaning], answer.text)
    return answer


def parse_probe(reply: CommandResult) -> SbatchResult:
    if reply.code != 0 or not (match := _START.search(reply.stderr + reply.stdout)):
        return _failure(reply)
    when, start = match[1], None
    with ignoring(ValueError):
        start = float(when) if when.isdecimal() else datetime.fromisoformat(when).timestamp()
    return SbatchResult(Outcome.ACCEPTED, start=start)


def _failure(reply: CommandResult) -> SbatchResult:
    text = "\n".join(filter(None, (reply.stdout.strip(), reply.stderr.strip())))
    if reply.code is None and (retrying := _RETRYING.search(text)):
        return SbatchResult(Outcome.LOST, retrying[0])  # the retry that was cut off may have worked
    if reply.code is None or (reply.code and not text):
        return SbatchResult(Outcome.LOST, text or "sbatch ended without any output")
    # A site's own text may say anything, so Slurm's closing line decides if there is one.
    closing = "".join(re.findall(r"(?:submission failed|allocation failure):.*", text))
    is_policy = "accounting/QOS policy" in closing
    for outcome, pattern in _ERROR_PATTERNS.items():
        scope = text if not closing or (is_policy and outcome is Outcome.CAPPED) else closing
        if reply.code and re.search(pattern, scope, re.IGNORECASE):
            return SbatchResult(outcome, text)
    return SbatchResult(Outcome.UNCLEAR, text)


def literal_path(path: Path) -> str:
    """Escape a path for --output. A backslash turns off all % patterns, and Slurm drops it."""
    text = str(path)
    return text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")
