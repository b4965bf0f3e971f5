"""Decide whether a job can run directly, or needs a Snakemake on the node.

Only what is listed here runs directly, so anything that a later Snakemake adds does not.
"""

from functools import cache
from typing import Any

from snakemake_interface_executor_plugins.settings import SharedFSUsage

from ..settings import ExecutorSettings
from ..snakemake_internals import reads
from ..snakemake_internals.output_cache import is_cached
from ..snakemake_internals.resolve import (
    directives_of,
    flags_of,
    keeps_metadata_in_files,
    tmpdir_of,
    try_params,
    uses,
)
from .requests import hidden_rules, remote_jobs, title_of

_DIRECTIVES = {
    *("func", "name", "docstring", "norun", "path_modifier", "pathvars", "shellcmd", "script"),
    *("input", "output", "params", "log", "benchmark", "message", "wildcard_constraints"),
    *("threads", "resources", "priority", "retries", "group", "default_target", "localrule"),
    *("conda_env", "container_img", "is_containerized", "env_modules"),
    *("handover", "template_engine"),  # such rules never go to Slurm
    "cache",  # which counts only under --cache
}
_FILE_FLAGS = {
    *("temp", "protected", "touch", "directory", "ensure", "update", "before_update", "repeat"),
    *("ancient", "report", "multiext", "local", "unpack", "path_modified", "access_pattern"),
}
_SCRIPT_TYPES = (".py", ".sh", ".R", ".jl")
_AS_WRITTEN = {
    "shadow_depth": "shadow:",
    "storage_object": "a storage plugin",
    "sourcecache_entry": "workflow.source_path()",
}


def describe_way(why_snakemake: str) -> str:
    if why_snakemake:
        return f"in a Snakemake on the node, because {why_snakemake}"
    return "directly, with no Snakemake on the node"


class AllowList:
    def __init__(self, workflow: Any, settings: ExecutorSettings) -> None:
        self._workflow = workflow
        self._settings = settings
        self._check_rule_once = cache(self._check_rule)
        for job in {job.rule.name: job for job in workflow.dag.needrun_jobs()}.values():
            try_params(job)  # so that a plan knows as much as a run

    def check_dag(self) -> dict[str, str]:
        """Return a reason for each rule and group, by its title, if any of its jobs has one."""
        dag = self._workflow.dag
        reasons = {f"rule {r.name}": self._why_rule_needs_snakemake(r) for r in hidden_rules(dag)}
        for job in remote_jobs(dag):
            reasons[title_of(job)] = reasons.get(title_of(job)) or self.why_job_needs_snakemake(job)
        return reasons

    def why_job_needs_snakemake(self, job: Any) -> str:
        """Return the reason, or an empty text if the job can run directly."""
        if job.is_group():
            return "it is a group"
        if reason := self._why_rule_needs_snakemake(job.rule):
            return reason
        for path in (*job.input, *job.products()):
            for flag in sorted(flags_of(path) - _FILE_FLAGS):
                return f"it uses {_AS_WRITTEN.get(flag, f'{flag}()')}"
        return ""

    def _why_rule_needs_snakemake(self, rule: Any) -> str:
        reason = self._check_rule_once(rule)
        for each in reads.observed.by_rule(rule):  # a function may read more at each call
            if each.about_host and not reason:
                reason = f"the workflow reads {each.about_host}, which may differ on the node"
        return reason

    def _check_rule(self, rule: Any) -> str:
        workflow = self._workflow
        shared = workflow.storage_settings.shared_fs_usage
        script = str(rule.script or "")
        other = directives_of(rule) - _DIRECTIVES
        reasons = {
            "--gpuhpc-no-direct-jobs is set": self._settings.no_direct_jobs,
            f"it uses {other and _AS_WRITTEN.get(min(other), f'{min(other)}:')}": other,
            "it uses run:": not (rule.shellcmd or script),
            f"its script is not one of {', '.join(_SCRIPT_TYPES)}": (
                script and not script.endswith(_SCRIPT_TYPES)
            ),
            "its modules decide which Python runs its script": (
                script.endswith(".py") and rule.env_modules and uses(workflow, "ENV_MODULES")
            ),
            "its outputs are cached": is_cached(rule),
            "its benchmark is extended": (
                rule.benchmark and workflow.output_settings.benchmark_extended
            ),
            "its tmpdir is computed on the node": tmpdir_of(rule) is None,
            "Snakemake read the Snakefile before it called gpuhpc": not reads.observed.is_complete,
            "its files go through a storage plugin": SharedFSUsage.INPUT_OUTPUT not in shared,
            "metadata is not kept in files": not keeps_metadata_in_files(workflow),
        }
        return next((reason for reason, holds in reasons.items() if holds), "")
