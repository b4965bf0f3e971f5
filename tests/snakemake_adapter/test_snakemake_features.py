"""The rest of Snakemake keeps working."""

import re

from harness import LAB

SECRET = "s3cr3t 'quoted' $HOME"


def test_scripts_checkpoints_local_rules_benchmarks_and_workdir(lab):
    lab.write("open(snakemake.output[0], 'w').write(str(snakemake.resources.gpu))", "step.py")
    lab.write("""
        import os
        workdir: "inside"
        localrules: gather

        def parts(wildcards):
            found = os.listdir(checkpoints.split.get().output[0])
            return expand("done/{p}", p=sorted(name for name in found if name[0] != "."))

        rule gather:
            input: parts
            output: "out"
            shell: "(cat {input}; echo ${{SLURM_JOB_ID:-local}}) > {output}"
        checkpoint split:
            output: directory("parts")
            run:
                os.mkdir(output[0])
                for name in "ab":
                    open(f"parts/{name}", "w").write("x" * (1 + "ab".index(name)))
        rule step:
            input: "parts/{p}"
            output: temp("done/{p}")
            benchmark: "bench/{p}.tsv"
            shadow: "minimal"
            resources: gpu=lambda wildcards, input: os.path.getsize(input[0])
            script: "step.py"
    """)
    lab.run()
    assert lab.read("inside/out") == "12local"
    assert lab.has("inside/bench/b.tsv") and not lab.has("inside/done/a")


def test_secrets_setup_lines_modules_and_tmpdir_reach_the_job(lab):
    site = lab.write(
        f"format: 1\nextends: {LAB}\nsetup:\n- source /usr/share/modules/init/bash\n"
        f"- module use {lab.folder}/modules\n- export FROM_SETUP=yes",
        "site.yaml",
    )
    lab.write("#%Module\nsetenv FROM_MODULE yes", "modules/thing")
    lab.write("""
        envvars: "TOKEN"
        rule work:
            output: "out"
            envmodules: "thing"
            resources: gpu=1, tmpdir="scratch/$SLURM_JOB_ID"
            shell: 'printenv TOKEN FROM_SETUP FROM_MODULE TMPDIR > {output}'
    """)
    run = lab.start(f"--gpuhpc-site={site}", "--sdm", "env-modules", TOKEN=SECRET)
    text = run.finish()
    assert lab.lines("out") == [SECRET, "yes", "yes", f"scratch/{run.job_id()}"]
    kept = [path for path in lab.folder.glob(".snakemake/**/*") if path.is_file()]
    assert not [path for path in kept if b"s3cr3t" in path.read_bytes()]
    assert "s3cr3t" not in text + "".join(lab.calls("sbatch"))


def test_resources_are_read_again_on_every_attempt(lab):
    lab.write("""
        rule work:
            output: "out"
            resources:
                gpu=lambda wildcards, attempt: 1 if attempt < 3 else 0,
                mem_mb=lambda wildcards, attempt: 100 * attempt
            shell: "echo $SLURM_MEM_PER_NODE ${{CUDA_VISIBLE_DEVICES:-none}} >> tries; "
                   "echo my own last words; [ {resources.gpu} = 0 ] || exit 137; touch {output}"
    """)
    text = lab.run("--retries=2")
    assert lab.lines("tries") == ["100 0", "200 0", "300 none"]
    assert re.search(r"ended as FAILED on a100-\d with exit code 137", text)
    assert "raise mem_mb" in text and re.search(r"log:\n  \| my own last words", text)


def test_a_profiles_values_mean_the_same_with_and_without_quotes(lab):
    lab.write(
        f"""
        executor: gpuhpc
        gpuhpc-site: {LAB}
        jobs: 9
        default-resources: {{gres: "'gpu:1'", runtime: 60, slurm_partition: safe}}
        set-resources:
          bare: {{gres: "gpu:a100:2", runtime: 2h}}
          quoted: {{slurm_extra: "'--gres=gpu:3 --mem=2G'", partition: requeue, gpu_jobs: 1}}
        """,
        "profile/config.yaml",
    )
    rule = 'rule {0}:\n    output: "{0}"\n    shell: "echo $CUDA_VISIBLE_DEVICES > {{output}}"\n'
    names = ["plain", "bare", "quoted"]
    lab.write("".join(map(rule.format, names)))
    text = lab.run(*names, profile="profile")
    assert [len(lab.read(name).split(",")) for name in names] == [1, 2, 3]
    sent = {re.search(r"job-name=(\w+)", call)[1]: call.split() for call in lab.submissions()}
    assert "--time=60" in sent["plain"] and "--time=120" in sent["bare"]
    assert {"--mem=2048M", "--partition=requeue"} <= set(sent["quoted"])
    assert text.count("gpu_jobs is not sent") == 1


def test_default_qos_and_reservation_are_sent(lab):
    lab.cluster.run(
        *("scontrol", "create", "reservation", "ReservationName=mine", "StartTime=now"),
        *("Duration=infinite", "Nodes=cpu-2", f"Users={lab.cluster.run('id', '-un').strip()}"),
    )
    try:
        lab.write('rule a:\n    output: "a"\n    shell: "echo $SLURM_JOB_RESERVATION > a"')
        lab.run("--gpuhpc-qos=normal", "--gpuhpc-reservation=mine")
    finally:
        lab.close()
        lab.cluster.run("scontrol", "delete", "ReservationName=mine")
    assert lab.read("a") == "mine" and "--qos=normal" in lab.submissions()[0]


def test_a_rule_with_very_many_inputs_keeps_its_script_small(lab):
    for number in range(3000):
        lab.touch(f"{'input-with-a-long-name-' * 2}{number}")
    lab.write("""
        rule count:
            input: expand("input-with-a-long-name-" * 2 + "{n}", n=range(3000))
            output: "out"
            run:
                open(output[0], "w").write(str(len(input)))
    """)
    lab.run("--quiet", "rules")
    (script,) = lab.folder.glob(".snakemake/gpuhpc/jobs/*/job.sh")
    assert lab.read("out") == "3000"
    assert script.stat().st_size < 2000 and len(lab.submissions()[0]) < 2000
