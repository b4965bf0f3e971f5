"""Work out, at a job's submission, what `gpuhpc shell` needs: its command, and its software."""

import os
import shlex
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from ..debug import ignoring
from ..protocol.task import DirectJob
from ..runner.shell.interactive import prompt_for
from ..snakemake_internals.resolve import (
    resources_on_node,
    rule_arguments,
    secret_in,
    shell_in_software_of,
)

_INTERPRETERS = {".py": "python", ".sh": "bash", ".R": "Rscript --vanilla", ".jl": "julia"}


class ShellBuilder:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets
        self._shells: dict[object, list[str]] = {}

    def build(self, job: Any, direct: DirectJob | None) -> tuple[str, list[str]]:
        """Return the bare command, and the arguments that start a shell to type it in.

        Both are empty for a job that only Snakemake can run.
        """
        with ignoring(Exception):  # the rule's own expressions may raise anything
            if command := _command(job, direct):
                argv = self._shell(job)
                if "<TBD>" not in command and not secret_in([command, *argv], self._secrets):
                    return command, argv
        return "", []

    def _shell(self, job: Any) -> list[str]:
        key = job.rule.name, job.threads, job.conda_env, job.container_img_url
        if key not in self._shells:
            self._shells[key] = shell_in_software_of(job, partial(_start_shell, job.rule.name))
        return self._shells[key]


def _command(job: Any, direct: DirectJob | None) -> str:
    if job.rule.shellcmd and not any(path.is_storage for path in (*job.input, *job.output)):
        return str(job.format_wildcards(job.rule.shellcmd, resources=resources_on_node(job)))
    for path in direct.commands[0].files if direct else ():
        interpreter = _INTERPRETERS[os.path.splitext(path)[1]]
        given = rule_arguments(job)
        if interpreter == "python" and not (given["conda_env"] or given["container_img"]):
            interpreter = shlex.quote(sys.executable)
        return f"{interpreter} {shlex.quote(path)}"
    return ""


def _start_shell(rule: str, shell: str) -> str:
    # A start-up file might activate another conda environment.
    return f"PS1={shlex.quote(prompt_for(rule))} exec {shell}{' --norc' if shell == 'bash' else ''}"
