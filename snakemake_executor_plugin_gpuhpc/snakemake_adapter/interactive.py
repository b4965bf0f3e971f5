"""Work out, at a job's submission, what `gpuhpc shell` needs: its command, and its software."""

import os
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from snakemake.shell import shell

from ..debug import ignoring
from ..protocol.task import DirectJob
from ..runner.shell.interactive import prompt_for
from .resolve import (
    UNSET_FOR_CONDA,
    recorded_commands,
    resources_on_node,
    rule_arguments,
    secret_in,
    variables_set_by_snakemake,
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
            self._shells[key] = _shell_in_software_of(job)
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


def _shell_in_software_of(job: Any) -> list[str]:
    """Let Snakemake wrap a shell as it would wrap the job's command."""
    arguments = rule_arguments(job) | {"is_shell": True}  # or --printshellcmds would show this
    name = os.path.basename(job.resources.get("shell_exec") or shell.get_executable() or "sh")
    is_python_script = str(job.rule.script).endswith(".py")
    with recorded_commands() as started:
        prompt = shlex.quote(prompt_for(job.rule.name))
        # A start-up file might activate another conda environment.
        text = f"PS1={prompt} exec {name}{' --norc' if name == 'bash' else ''}"
        shell(text, **arguments, is_python_script=is_python_script)
    command, environment = started[0]
    variables = (f"{k}={value}" for k, value in variables_set_by_snakemake(environment).items())
    unset = (f"--unset={each}" for each in UNSET_FOR_CONDA if arguments["conda_env"])
    return ["env", *unset, *variables, name, "-c", command.text]
