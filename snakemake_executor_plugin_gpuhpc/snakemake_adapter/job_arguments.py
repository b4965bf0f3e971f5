"""Build the command line of the Snakemake inside a job."""

import os
import shlex
from collections import UserDict
from collections.abc import Iterable, Iterator
from typing import Any

from snakemake_interface_common.settings import SettingsEnumBase
from snakemake_interface_executor_plugins.utils import encode_as_base64

from ..runner.inner import METADATA_URL_VARIABLE
from ..snakemake_internals import patches
from .requests import global_caps
from .run_patches import RunPatches


def shared_arguments(workflow: Any) -> list[str]:
    """Return Snakemake's arguments that are the same in every job."""
    with patches.ARGUMENT_QUOTING.replaced_by(_quoted_flag):
        general = workflow.spawned_job_args_factory.general_args(
            executor_common_settings=workflow.executor_plugin.common_settings
        )
    # Snakemake shrinks a rule to these caps; the job must see the same figures.
    caps = [f"{name}={cap}" for name, cap in global_caps(workflow).items() if name[0] != "_"]
    return [
        f"--snakefile={workflow.main_snakefile}",
        *shlex.split(" ".join([general, *_flags_that_snakemake_omits(workflow)])),
        *(["--resources", *caps] if caps else []),
        *("--profile=none", "--workflow-profile=none"),  # they may have been edited meanwhile
        *("--mode", "remote", "--scheduler", "greedy"),
    ]


def secret_settings(workflow: Any) -> dict[str, str]:
    """Return the settings that reach a job in its environment, since they may hold a password."""
    url = getattr(workflow.workflow_settings, "persistence_backend_db_url", None)
    # Snakemake 9.3 does not count those of `envvars:` among a job's variables.
    declared = {name: os.environ[name] for name in workflow.envvars}
    return declared | ({METADATA_URL_VARIABLE: url} if url else {})


def _flags_that_snakemake_omits(workflow: Any) -> Iterator[str]:
    settings, storage = workflow.workflow_settings, workflow.storage_settings
    ancient = {rule: ",".join(map(str, items)) for rule, items in settings.consider_ancient.items()}
    flags = {
        "--cache": settings.cache is not None and not settings.cache,
        "--keep-going": workflow.execution_settings.keep_going,
        "--allow-ambiguity": workflow.execution_settings.ignore_ambiguity,
        "--replace-workflow-config": workflow.config_settings.replace_workflow_config,
        "--consider-ancient": ancient,
        "--max-checksum-file-size": str(workflow.dag.max_checksum_file_size),
        "--notemp": storage.notemp,
        "--all-temp": storage.all_temp,
        "--omit-flags": getattr(storage, "omit_flags", None),
        "--not-retrieve-storage": not getattr(storage, "retrieve_storage", True),
        "--persistence-backend": getattr(settings, "persistence_backend", None),
        "--shadow-prefix": RunPatches.current().shadow_prefix,
    }
    return (_quoted_flag(flag, value) for flag, value in flags.items())


def _quoted_flag(
    flag: str, value: Any, quote: bool = True, skip: bool = False, base64_encode: bool = False
) -> str:
    """Format one of Snakemake's flags so that shlex.split gives the same words back."""
    if skip or not value:
        return ""
    if isinstance(value, dict | UserDict):
        value = [f"{key}={item}" for key, item in value.items()]
    elif isinstance(value, str) or not isinstance(value, Iterable):
        value = [] if value is True else [value]
    words = [v.item_to_choice() if isinstance(v, SettingsEnumBase) else str(v) for v in value]
    words = list(map(encode_as_base64, words)) if base64_encode else words
    return shlex.quote(f"{flag}={words[0]}") if len(words) == 1 else shlex.join([flag, *words])
