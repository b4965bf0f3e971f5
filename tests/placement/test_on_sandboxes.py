"""One workflow on five clusters: the node and the GPUs that each job really gets."""

import re
import shutil

import pytest
from harness import FIVE_SITES, REPO

# For each site: a rule's resources, then patterns for its partition, node, QoS and account.
CASES = {
    "hyperion": {
        'gpu_model="RTX A6000"': (1, "general a6000-. regular"),
        'gpu=2, gpu_model=3090, runtime="30h"': (2, "general rtx3090-. long"),
        'gpu=2, gpu_model="a100"': (2, "general a100-pcie-. regular"),
        'gpu=4, gpu_model="a100-sxm4"': (4, "general a100-sxm4-. regular"),
        'gpu_model="a100 sxm4"': (1, "preemption-gpu a100-sxm4-. preemption-gpu"),
        'gpu=1, cpu_arch="cascadelake"': (1, "general rtx3090-. regular"),
        'gpu_mem="40GB"': (1, "general a6000-. regular"),
        'gpu=0, gpu_model="a100"': (0, "general .* regular"),
    },
    "accre": {
        'gpu=2, gpu_model="a6000"': (2, r"a6000x[24] a6000x.* accre_gpu_acc"),
        'gpu=3, gpu_model="a6000"': (3, r"a6000x4 a6000x4-. .* accre_gpu_acc"),
        'gpu=8, gpu_model="a4000"': (8, r"a4000x8 a4000x8-. .* accre_gpu_acc"),
        'gres="gpu:2080ti:1"': (1, r"turing turing-. .* accre_gpu_acc"),
        "gpu=0": (0, r"\S+ cpu-. \S+ accre$"),
    },
    "icer": {
        'gpu=2, gpu_model="v100"': (2, r"\S+ v100-"),
        'gpu_model="a100", gpu_mem="80GiB"': (1, r"\S+ a100-80gb-"),
        'gpu_model="h200", preemptible=True': (1, r"\S+ h200-. scavenger"),
        "slurm_extra=\"'--gres=gpu:l40s:3 -t 10'\"": (3, r"\S+ l40s-"),
    },
    "uantwerp": {
        "gpu=1": (1, r"pascal_gpu p100-. \S+ ap_"),
        'gpu=4, gpu_model="a100"': (4, r"ampere_gpu a100-. \S+ ap_"),
        'gpu_manufacturer="amd"': (1, r"arcturus_gpu mi100-. \S+ ap_"),
        "gpu=0": (0, r"\S+ cpu-. \S+ ap_"),
    },
    "racc2": {
        'gpu=3, gpu_model="h100"': (3, "gpuscavenger racc2-gpu-0"),
        'gpu_model="h100", mem="500GB"': (1, "gpuscavenger racc2-gpu-1"),
        'gpu=4, gpu_model="Tesla L40S"': (4, "gpuscavenger racc2-gpu-[23]"),
    },
}
WHERE = "$SLURM_JOB_PARTITION $SLURMD_NODENAME $SLURM_JOB_QOS $SLURM_JOB_ACCOUNT"


def write_rules(workflow, all_resources, command, threads=1):
    rules = [f"rule all:\n    input: {[f'out{i}' for i in range(len(all_resources))]}\n"]
    rules += [
        f'rule r{i}:\n    output: "out{i}"\n    threads: {threads}\n'
        f'    resources: {resources}\n    shell: "({command}) > {{output}}"\n'
        for i, resources in enumerate(all_resources)
    ]
    workflow.write("".join(rules))


@pytest.mark.parametrize("site", FIVE_SITES)
@pytest.mark.first_case_in_ci
def test_jobs_get_the_right_node_and_gpus(workflow_on, site):
    workflow = workflow_on(site)
    write_rules(
        workflow,
        CASES[site],
        f"echo $GPUHPC_SITE; echo {WHERE}; echo x${{{{CUDA_VISIBLE_DEVICES:-}}}}",
    )
    # One at a time where two rules want the same nodes, so that each gets its first choice.
    workflow.run(*(["--jobs=1"] if site == "hyperion" else []))
    for number, (resources, (gpus, where)) in enumerate(CASES[site].items()):
        name, seen, devices = workflow.lines(f"out{number}")
        assert name == site
        assert re.match(where, seen), resources
        assert len(re.findall(r"\d+", devices)) == gpus, resources


@pytest.mark.parametrize("site", FIVE_SITES)
@pytest.mark.first_case_in_ci
def test_the_example_runs_unedited(workflow_on, site):
    workflow = workflow_on(site)
    snakefile = REPO / "example-workflow" / "Snakefile"
    workflow.run("--snakefile", str(snakefile), "--config", "epochs=20")
    assert re.search(r"test accuracy \d+.*\n.*GPUs \d,\d$", workflow.read("results/summary.txt"))


def test_a_copied_profile_works_from_another_folder(workflow_on, tmp_path):
    workflow = workflow_on("hyperion")
    shutil.copytree(REPO / "profiles" / "hyperion", tmp_path / "my profiles" / "hyp")
    write_rules(workflow, ['gpu_model="a6000"'], "echo $SLURM_JOB_NAME $GPUHPC_GPU_MODEL")
    where = ["--snakefile", str(workflow.folder / "Snakefile"), "--directory", str(workflow.folder)]
    text = workflow.run(
        *where, "--gpuhpc-jobname-prefix=me", profile="my profiles/hyp", cwd=tmp_path
    )
    assert re.fullmatch(r"me\.r0\.gh\w+ a6000", workflow.read("out0"))
    assert f"log: {workflow.folder}/.snakemake/gpuhpc/logs/r0/" in text


def test_threads_are_lowered_to_the_cap_and_not_to_the_login_node(workflow_on):
    workflow = workflow_on("accre")
    resources = ['gpu_model="titanxp"', 'gpu_model="a6000"']
    write_rules(workflow, resources, "echo {threads} $SLURM_CPUS_PER_TASK", threads=32)
    assert "rule r0: threads lowered from 32 to 2" in workflow.run()
    assert (workflow.read("out0"), workflow.read("out1")) == ("2 2", "32 32")


def test_a_rule_that_asks_for_no_cores_gets_the_sites_cores_for_its_gpu(workflow_on):
    workflow = workflow_on("uantwerp")
    write_rules(workflow, ['gpu_model="p100"'], "echo $SLURM_CPUS_ON_NODE")
    workflow.run()
    assert workflow.read("out0") == "14"


def test_every_rule_that_does_not_fit_is_reported_before_anything_is_submitted(workflow_on):
    workflow = workflow_on("hyperion")
    reasons = {
        "gpu=1": None,
        'gpu=2, gpu_model="a6000"': "its a6000 nodes hold 1 GPU each",
        'gpu_model="a600"': "nearest: a6000",
        "gpu=-1": "must be a whole number",
        "gpu=0.5": "must be a whole number",
        'gpu=lambda wildcards: 9, runtime="9d"': "does not fit hyperion",
    }
    write_rules(workflow, reasons, "true")
    text = workflow.run(code=1)
    for number, reason in enumerate(reasons.values()):
        assert bool(re.search(f"rule r{number}: .*{reason or ''}", text)) == bool(reason), text
    assert "add nodes=2" in text and not workflow.calls("sbatch")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gpuhpc-site=hyperon"], "did you mean 'hyperion'"),
        (["--gpuhpc-site=bad.yaml"], "bad.yaml:3: nodez: unknown key"),
        (["--gpuhpc-exclude=a;b"], "must be a node's name"),
        (["--gpuhpc-poll-interval=0"], "must be at least 1"),
        (["--immediate-submit", "--notemp"], "--immediate-submit cannot work"),
        (["--shared-fs-usage", "input-output"], "compute nodes share"),
    ],
)
def test_what_cannot_work_gets_a_plain_message(lab, flags, message):
    write_rules(lab, ["gpu=1"], "true")
    lab.write("format: 1\nname: x\nnodez: {}", "bad.yaml")
    text = lab.run(*flags, code=1)
    assert message in text and 'File "' not in text
    assert not lab.calls("sbatch")


def test_a_missing_sbatch_gets_a_plain_message(lab, tmp_path):
    write_rules(lab, ["gpu=1"], "true")
    (tmp_path / "bash").symlink_to(shutil.which("bash"))
    assert "sbatch is not on the PATH" in lab.run(code=1, PATH=str(tmp_path))


def test_accounts_are_never_guessed_between(workflow_on):
    workflow = workflow_on("accre")
    workflow.wrap("sacctmgr", "printf '%s\\n' accre one_acc two_acc; exit")
    write_rules(workflow, ["gpu=1", "gpu=0"], "echo $SLURM_JOB_ACCOUNT")
    assert "you have several: one_acc, two_acc" in workflow.run(code=1)
    workflow.run("--gpuhpc-account=accre", SNAKEMAKE_GPUHPC_GPU_ACCOUNT="accre_gpu_acc")
    assert (workflow.read("out0"), workflow.read("out1")) == ("accre_gpu_acc", "accre")


def test_a_partition_list_that_the_account_may_not_use_is_taken_apart(workflow_on):
    workflow = workflow_on("accre")
    refusal = "Batch job submission failed: Invalid account or account/partition combination"
    workflow.wrap("sbatch", f'[[ "$*" != *=a6000x2* ]] || {{ echo "{refusal}" >&2; exit 1; }}')
    write_rules(workflow, ['gpu_model="a6000"'], "echo $SLURM_JOB_PARTITION")
    workflow.run()
    assert workflow.read("out0") == "a6000x4"


@pytest.mark.parametrize(
    ("site", "blocker", "models", "node"),
    [
        ("hyperion", ["--constraint=a6000", "--gres=gpu:1"], "a6000,rtx3090", "rtx3090"),
        ("icer", ["--gpus=h200:8", "--nodes=1"], "h200,l40s", "l40s"),
        ("icer", ["--gpus=l40s:8", "--nodes=1"], "h200,l40s", "h200"),
    ],
)
def test_a_job_starts_where_there_is_room(workflow_on, site, blocker, models, node):
    workflow = workflow_on(site)
    for _ in range(2):
        workflow.occupy(*blocker)
    write_rules(workflow, [f'gpu_model="{models}"'], "echo $SLURMD_NODENAME")
    workflow.run()
    assert workflow.read("out0").startswith(node)
    assert len(workflow.submissions()) == 1 and len(workflow.calls("sbatch")) <= 3


def test_too_many_gpus_are_refused_early_even_if_the_memory_is_not_known_yet(lab):
    lab.write("""
        rule train:
            input: "data"
            output: "model"
            resources: gpu=5, mem_mb=lambda wildcards, input: 2 * input.size_mb
            shell: "true"
        rule prepare:
            output: touch("data")
            shell: "true"
    """)
    assert "rule train: gpu=5 does not fit lab" in lab.run(code=1)
    assert not lab.calls("sbatch")
