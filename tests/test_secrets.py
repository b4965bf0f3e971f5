"""Secrets reach nothing that other users can read, and a job's text cannot control a terminal."""

import os
import re
import secrets
import stat

import pytest
from detaching import Detached
from harness import LAB, WHOLE

from snakemake_executor_plugin_gpuhpc.protocol.workspace import Workspace

PLACES = ("envvars", "file", "flag", "precommand", "setup", "storage", "storage_env")
STORAGE_PLUGIN = """
    from dataclasses import dataclass, field
    from typing import Optional
    from snakemake_interface_storage_plugins.settings import StorageProviderSettingsBase
    from snakemake_storage_plugin_fs import StorageObject, StorageProvider

    @dataclass
    class StorageProviderSettings(StorageProviderSettingsBase):
        login: Optional[str] = field(default=None, metadata={"help": "login"})
        pin: Optional[str] = field(default=None, metadata={"help": "pin", "env_var": True})
"""
# Each job lists the machine's command lines, and prints the secrets that it can reach.
SNAKEFILE = r"""
    configfile: "config.yaml"
    envvars: "FROM_ENVVARS"
    localrules: local
    rule all:
        input: "out/0", "out/1", "inner", "local", "script"
    rule direct:
        output: touch("out/{n}")
        resources: gpu=1
        shell: "./work"
    rule script:
        output: touch("script")
        log: "own.log"
        retries: 1
        resources: gpu=1
        script: "fail_once.py"
    rule inner:
        output: touch("inner")
        resources: gpu=2
        run:
            assert config["any_name"].startswith("flag")
            print(config["service"], flush=True)
            shell("srun --ntasks=1 ./work")
    rule local:
        output: touch("local")
        run:
            shell("./work > /dev/null")
"""
WORK = r"""#!/bin/bash
    for each in /proc/[0-9]*/cmdline; do tr '\0\n' '  ' < $each; echo; done > ps.$$ 2> /dev/null
    printenv FROM_ENVVARS PRE_TOKEN SITE_TOKEN SNAKEMAKE_STORAGE_VAULT_PIN
    true
"""
FAIL_ONCE = """
    import os, pathlib, subprocess, sys
    subprocess.run("./work")
    print(snakemake.config["service"])
    print(snakemake.config["service"], os.environ["FROM_ENVVARS"], file=open(snakemake.log[0], "w"))
    state = pathlib.Path(os.environ["GPUHPC_CHECKPOINT_DIR"], "state")
    if not state.exists():
        state.touch()
        sys.exit(1)
"""


@pytest.fixture
def group_umask():
    previous = os.umask(0o002)
    yield
    os.umask(previous)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def is_open_to_others(path, top):
    folders = [folder for folder in path.parents if folder.is_relative_to(top)]
    return mode_of(path) & 0o044 and all(mode_of(folder) & 0o011 for folder in folders)


@pytest.mark.parametrize(
    ("site", "detach"),
    [(LAB, False), pytest.param(WHOLE, True, marks=pytest.mark.slow)],
    ids=["arrays", "packs-detached"],
)
def test_no_secret_reaches_anything_that_others_can_read(workflow_on, group_umask, site, detach):
    workflow = workflow_on(site, **({"KillWait": "30"} if site == WHOLE else {}))
    token = {place: f"{place}-{secrets.token_hex(8)}" for place in PLACES}
    setup = f"[set -x, export SITE_TOKEN={token['setup']}, set +x]"
    workflow.site = workflow.write(f"format: 1\nextends: {site}\nsetup: {setup}", "site.yaml")
    workflow.write(f"service: {{api_key: {token['file']}}}", "config.yaml")
    workflow.write(STORAGE_PLUGIN, "plugins/snakemake_storage_plugin_vault/__init__.py")
    workflow.write(SNAKEFILE)
    workflow.write(FAIL_ONCE, "fail_once.py")
    workflow.write(WORK, "work").chmod(0o755)
    workflow.site = str(workflow.site)
    workflow.environment |= {
        "FROM_ENVVARS": token["envvars"],
        "PYTHONPATH": str(workflow.folder / "plugins"),
    }
    arguments = [
        *("--verbose", "--printshellcmds", "--show-failed-logs"),
        *("--config", f"any_name={token['flag']}", "lr=0.1"),
        f"--precommand=export PRE_TOKEN={token['precommand']}",
        *("--storage-vault-login", token["storage"]),
        f"--storage-vault-pin={token['storage_env']}",
    ]
    workspace = Workspace.of(workflow.folder)
    (workspace.logs / "direct").mkdir(parents=True)  # as an earlier release has left it
    if detach:
        run = Detached(workflow, *arguments)
        # The setup also runs in Snakemake's own job, and its `set -x` writes to that private log.
        printed = re.sub(r"(?m)^\+ .*", "", run.finish()) + run.said
    else:
        printed = workflow.run(*arguments)

    def leaked(text):
        return [place for place, value in token.items() if value in text]

    files = [path for path in workflow.folder.glob(".snakemake/**/*") if path.is_file()]
    own_logs = list(workflow.folder.glob(".snakemake/log/*"))
    lines = [line for path in workflow.folder.glob("ps.*") for line in workflow.lines(path.name)]
    public = {
        "printed": printed,
        "report": workflow.gpuhpc("report", "--json", "--verbose").stdout,
        "status": workflow.gpuhpc("status", "--json", "--all").stdout,
        # All but the line that the user has typed.
        "ps": "".join(line for line in lines if "--gpuhpc-poll-interval" not in line),
        "sbatch": "".join(workflow.calls("sbatch")),
        "scontrol": workflow.cluster.run("scontrol", "show", "job"),
        "sacct": workflow.cluster.run("sacct", "-P", "--format=ALL"),
        **{
            str(path.relative_to(workflow.folder)): path.read_text(errors="replace")
            for path in files
            if path in own_logs or is_open_to_others(path, workflow.folder)
        },
    }
    assert {where: found for where, text in public.items() if (found := leaked(text))} == {}

    assert set(leaked(workflow.logs())) == set(PLACES) - {"flag", "storage"}
    assert "<hidden FROM_ENVVARS>" in printed and "srun " in public["ps"]
    assert list(workspace.logs.glob("script/*.log.1.0")), "the copy of the rule's log"
    assert bool(list(workspace.root.glob("jobs/*/pack*.log"))) == (site == WHOLE)
    assert {mode_of(path) for path in own_logs} == {0o600}
    # The program keeps its umask, and a second user can read the journal and add files.
    for name in ("own.log", "out/0", "inner", *workspace.journals.iterdir()):
        assert mode_of(workflow.folder / name) == 0o664
    for name in ("logs", "logs/script", "jobs", "journal", "notices", "owners", "sources"):
        assert mode_of(workspace.root / name) == 0o775


def test_text_from_a_job_or_from_slurm_stays_text(lab):
    sequences = r"one\033]0;title\007 \033[2J \302\2332J \233 \033[31mred\033[0m\b end\n"
    lab.write(f"printf '{sequences}'", "noisy.sh")
    lab.write("""
        rule fails:
            output: "fails"
            log: "own.log"
            shell: "sh noisy.sh | tee {log}; false"
        rule refused:
            output: "refused"
            shell: "true"
    """)
    refuse = f"sh {lab.folder}/noisy.sh >&2; echo 'Batch job submission failed: No' >&2; exit 1"
    lab.wrap("sbatch", f'case "$*" in *=refused.* | *--test-only*) {refuse};; esac')
    texts = [lab.run("fails", "refused", "--keep-going", "--show-failed-logs", code=1)]
    texts += (lab.gpuhpc("logs", *job).stdout for job in ([], ["fails"]))
    texts.append(lab.gpuhpc("doctor", f"--profile={LAB}", code=1).stdout)
    for text in texts:
        assert r"one\x1b]0;title\x07 \x1b[2J \x9b2J" in text and r" red\x08 end" in text
    lab.wrap("sacct", refuse.replace("; echo", "; exit 1; echo"))
    for command in ("status", "report"):
        result = lab.gpuhpc(command, "--verbose")
        texts += (result.stdout, result.stderr)
    assert not re.findall(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "".join(texts))
