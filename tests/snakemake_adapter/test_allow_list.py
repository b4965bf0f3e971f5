"""Which jobs run directly, and which need a Snakemake on the node."""

import json
import subprocess
import sys
import textwrap

import pytest
from harness import BIN, LAB
from snakemake import api
from snakemake.settings.types import ResourceSettings

from snakemake_executor_plugin_gpuhpc.snakemake_internals import reads

RULES = {
    "plain": ('shell: "true"', None),
    "python": ('script: "a.py"', None),
    "own_tmpdir": ('resources: tmpdir="/scratch/$SLURM_JOB_ID"\nshell: "true"', None),
    "table": ('params: lambda w: numpy.loadtxt("a.py", ndmin=1).size\nshell: "true"', None),
    "block": ("run: pass", "it uses run:"),
    "shadowed": ('shadow: "minimal"\nshell: "true"', "it uses shadow:"),
    "markdown": ('script: "a.Rmd"', "its script is not one of .py, .sh, .R, .jl"),
    "grouped": ('group: "grouped"\nshell: "true"', "it is a group"),
    "stored": ('input: storage.fs("a.py")\nshell: "true"', "it uses a storage plugin"),
    "cached": ('cache: True\nshell: "true"', "its outputs are cached"),
    "new_flag": ('input: flag("a.py", "later")\nshell: "true"', "it uses later()"),
    "chosen_tmpdir": (
        'resources: tmpdir=lambda w: "/tmp"\nshell: "true"',
        "its tmpdir is computed on the node",
    ),
}


@pytest.mark.subprocess
def test_the_plan_says_which_way_each_rule_goes_and_why(tmp_path):
    rules = (
        f'rule {name}:\n    output: "{name}.out"\n{textwrap.indent(text, "    ")}\n'
        for name, (text, _) in RULES.items()
    )
    head = "import numpy\nfrom snakemake.io import flag\n"
    (tmp_path / "Snakefile").write_text(head + "".join(rules))
    for script in ("a.py", "a.Rmd"):
        (tmp_path / script).touch()

    def plan(*flags):
        argv = [BIN / "gpuhpc", "plan", *RULES, f"--site={LAB}", *flags, "--cache"]
        return subprocess.check_output(argv, cwd=tmp_path, text=True)

    rows = json.loads(plan("--json"))["sites"][0]["rules"]
    found = {row["rule"]: (row["direct"], row["why_not_direct"]) for row in rows}
    assert found == {name: (reason is None, reason) for name, (_, reason) in RULES.items()}
    text = plan("--gpuhpc-no-direct-jobs")
    assert "runs    in a Snakemake on the node, because --gpuhpc-no-direct-jobs is set" in text
    assert "directly" not in text


def about_host(folder, head, value):
    """Evaluate a workflow here, and return what keeps two rules from running directly."""
    (folder / "Snakefile").write_text(
        f"import os\n{head}\nrule used:\n    params: {value}\n    shell: 'true'\n"
        "rule other:\n    shell: 'true'\n"
    )
    with reads.observing(), api.SnakemakeApi() as snakemake:
        workflow = snakemake.workflow(ResourceSettings(cores=1), snakefile=folder / "Snakefile")
        used, other = workflow._workflow.rules
        used.expand_params({}, used.input, used.output, None)
    return [max(each.about_host for each in reads.observed.by_rule(rule)) for rule in (used, other)]


@pytest.mark.parametrize(
    ("expression", "what"),
    [
        ("os.environ.get('SLURM_' + 'TMPDIR', '/tmp')", "$SLURM_TMPDIR"),
        ("'SLURM_JOB_ID' in os.environ", "$SLURM_JOB_ID"),
        ("os.getenvb(b'TMPDIR')", "$TMPDIR"),
        ("os.path.expandvars('$GPUHPC_SITE/x')", "$GPUHPC_SITE"),
        ("len(os.environ.copy())", "all environment variables"),
        ("__import__('multiprocessing').cpu_count()", "os.cpu_count()"),
        ("len(os.sched_getaffinity(0))", "os.sched_getaffinity()"),
        ("__import__('socket').gethostname()", "the host's name"),
        ("__import__('platform').node()", "platform.uname()"),
        ("__import__('psutil').virtual_memory().total", "/proc/meminfo"),
        ("os.popen('nproc').read()", "a program's output"),
        ("shell('nproc', read=True)", "all environment variables"),
        ("os.environ['HOME'] + open(workflow.snakefile).read()[0]", ""),
    ],
)
def test_what_the_workflow_reads_about_its_host_is_seen(tmp_path, monkeypatch, expression, what):
    monkeypatch.chdir(tmp_path)
    assert about_host(tmp_path, f"VALUE = {expression}", "str(VALUE)") == [what, what]
    assert about_host(tmp_path, "", f"lambda w: {expression}") == [what, ""]


@pytest.mark.parametrize(
    ("module", "code", "what"),
    [
        ("own", "os.cpu_count()", "os.cpu_count()"),
        ("site-packages/sums", "os.cpu_count(), os.getenv('TMPDIR'), list(os.environ)", ""),
        ("site-packages/device", "os.getenv('HIP_VISIBLE_DEVICES')", "$HIP_VISIBLE_DEVICES"),
        ("site-packages/cupy", "", "what cupy knows about the GPUs"),
    ],
)
def test_the_import_of_a_library_counts_only_for_a_jobs_own_variables_and_gpus(
    tmp_path, monkeypatch, module, code, what
):
    (path := tmp_path / f"{module}.py").parent.mkdir(exist_ok=True)
    path.write_text(f"import os\n{code}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(path.parent)
    try:
        assert about_host(tmp_path, f"import {path.stem}", "1") == [what, what]
    finally:
        del sys.modules[path.stem]


def test_a_thread_pool_of_pandas_does_not_count_but_its_table_is_noted(tmp_path, monkeypatch):
    code = "def read_csv(path): return os.cpu_count() and open(path).read()"
    head = f"exec(compile({code!r}, '/lib/site-packages/pandas/io.py', 'exec'))"
    (tmp_path / "table").touch()
    monkeypatch.chdir(tmp_path)
    assert about_host(tmp_path, head, "read_csv('table')") == ["", ""]
    assert str(tmp_path / "table") in reads.observed.by_snakefiles.files


def test_a_job_gets_the_values_of_its_node_and_the_plan_says_so(lab):
    lab.write("import os\ndef gpus(): return os.getenv('CUDA_VISIBLE_DEVICES', 'cpu')", "own.py")
    lab.write("""
        import functools, os, own
        gpus = functools.cache(own.gpus)
        MODE = os.environ["MODE"]
        rule all:
            input: "first", "second", "mode", "field"
        rule first:
            output: "first"
            params: lambda wildcards: gpus()
            resources: gpu=1
            shell: "echo {params} > {output}"
        use rule first as second with:
            output: "second"
        rule mode:
            output: "mode"
            shell: "echo {MODE} > {output}"
        rule field:
            output: "field"
            shell: "echo {os.environ[SLURM_MPI_TYPE]} > {output}"
    """)
    lab.environment |= {"MODE": "login", "SLURM_MPI_TYPE": "pmi2", "PYTHONDONTWRITEBYTECODE": ""}
    text = lab.run("--verbose", "--precommand=export MODE=node SLURM_MPI_TYPE=none")
    assert lab.read("field") == "none"
    assert lab.read("first").isdigit() and lab.read("second").isdigit()
    assert lab.read("mode") == "node" and "$MODE is not as it was at submission" in lab.logs()
    why = "because the workflow reads $CUDA_VISIBLE_DEVICES, which may differ on the node"
    for said in (text, lab.gpuhpc("plan", f"--site={LAB}", "--forceall").stdout):
        assert (said.count(why), said.count("directly, with no Snakemake")) == (2, 1)
