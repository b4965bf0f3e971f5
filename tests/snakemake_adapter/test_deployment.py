"""Containers and conda, with the real Apptainer and conda that `make test` installs."""

import shutil
import subprocess

import pytest
from harness import REPO

TOOLS = REPO / ".cache" / "tools"


@pytest.fixture
def image(tmp_path):
    root = tmp_path / "image"
    for folder in ("bin", "dev", "etc", "proc", "sys", "tmp", "var/tmp"):
        (root / folder).mkdir(parents=True)
    busybox = shutil.copy(shutil.which("busybox"), root / "bin")
    subprocess.run([busybox, "--install", root / "bin"], check=True)
    (root / "bin" / "bash").write_text('#!/bin/sh\n[ "$1" = --norc ] && shift\nexec /bin/sh "$@"\n')
    (root / "bin" / "bash").chmod(0o755)
    return root


def test_only_gpu_jobs_get_their_vendors_flag_and_all_get_their_variables(workflow_on, image):
    workflow = workflow_on("uantwerp")
    workflow.environment["PATH"] += f":{TOOLS}/bin"
    for name in ("apptainer", "singularity"):
        workflow.wrap(name)
    workflow.write(f"""
        KINDS = {{"cpu": None, "nvidia": "p100", "amd": "mi100"}}
        rule all:
            input: list(KINDS)
        rule work:
            output: "{{kind}}"
            container: "{image}"
            resources: gpu_model=lambda wildcards: KINDS[wildcards.kind]
            shell: "[ ! -e /usr/bin ]; touch $GPUHPC_CHECKPOINT_DIR/writable; env > {{output}}"
    """)
    workflow.run("--sdm", "apptainer", "--apptainer-args=--userns --cleanenv --env MINE=kept")
    calls = [*workflow.calls("apptainer"), *workflow.calls("singularity")]
    for kind, flags in {"cpu": set(), "nvidia": {"--nv"}, "amd": {"--rocm"}}.items():
        (call,) = (call for call in calls if call.endswith(f"env > {kind}"))
        assert set(call.split()) & {"--nv", "--rocm"} == flags
        assert {"MINE=kept", "GPUHPC_RESTART_COUNT=0"} <= set(workflow.lines(kind))
    assert "CUDA_VISIBLE_DEVICES=0" in workflow.lines("nvidia")
    assert "ROCR_VISIBLE_DEVICES=0" in workflow.lines("amd")
    assert "VISIBLE_DEVICES" not in workflow.read("cpu")

    typed = "[ -e /usr/bin ] || echo inside $MINE $CUDA_VISIBLE_DEVICES $(ls); echo > nvidia"
    said = workflow.gpuhpc("shell", "nvidia", typed=typed).stdout
    assert "inside kept 0 Snakefile amd cpu\n" in said and "MINE=kept" in workflow.lines("nvidia")


def test_a_conda_environment_is_activated_in_the_job(lab):
    lab.write(f"""
        rule work:
            output: "out"
            conda: "{TOOLS}"
            resources: gpu=1
            shell: "echo $CONDA_PREFIX $CUDA_VISIBLE_DEVICES > {{output}}"
    """)
    lab.run("--sdm", "conda", PATH=f"{lab.environment['PATH']}:{TOOLS}/bin")
    assert lab.read("out") == f"{TOOLS} 0"
    assert f"in {TOOLS}\n" in lab.gpuhpc("shell", "out", typed="echo in $CONDA_PREFIX").stdout


def test_scripts_run_directly_in_their_environments_as_they_do_locally(lab, image):
    lab.write(f"""
        rule all:
            input: "conda", "container"
        rule in_conda:
            output: "conda"
            conda: "{TOOLS}"
            script: "which.py"
        rule in_container:
            output: "container"
            container: "{image}"
            script: "which.sh"
    """)
    python = "import os, sys; print(sys.prefix, os.getenv('PYTHONPATH'), file=open('conda', 'w'))"
    lab.write(python, "which.py")
    lab.write("ls /usr > container 2>&1 || true", "which.sh")
    (image / "bin" / "bash").write_text(
        '#!/bin/sh\n[ "$1" = -c ] && exec sh "$@"; tail -n1 $1 | sh'
    )
    flags = "--apptainer-args=--userns", "--sdm", "conda", "apptainer", "--forceall"
    variables = {"PATH": f"{lab.environment['PATH']}:{TOOLS}/bin", "PYTHONPATH": "/unwanted"}
    lab.run_locally(*flags, **variables)
    expected = lab.read("conda"), lab.read("container")
    assert expected[0] == f"{TOOLS} None" and "No such file" in expected[1]
    assert lab.run(*flags, "--verbose", **variables).count("runs directly") == 2
    assert (lab.read("conda"), lab.read("container")) == expected


def test_a_local_image_needs_apptainer_only_on_the_nodes(lab, image):
    lab.environment["PATH"] = ":".join(
        folder
        for folder in lab.environment["PATH"].split(":")
        if not any(shutil.which(name, path=folder) for name in ("apptainer", "singularity"))
    )
    lab.write(f"""
        container: "{image}"
        rule work:
            output: "out"
            shell: "[ ! -e /usr/bin ]; touch {{output}}"
        rule here:
            output: touch("here")
            localrule: True
            shell: ":"
    """)
    flags = ["--sdm=apptainer", "--apptainer-args=--userns", f"--precommand=PATH=$PATH:{TOOLS}/bin"]
    assert "rule here is a local rule with a container" in lab.run("out", "here", *flags, code=1)
    lab.run("out", *flags)
    assert lab.has("out") and len(lab.submissions()) == 1
