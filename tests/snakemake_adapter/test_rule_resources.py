"""What Snakemake does to a resource before gpuhpc sees it never changes what the job gets."""

import json

import pytest
from harness import LAB


def rule(name, resources, needs=(), more='shell: ":"'):
    return (
        f'rule {name}:\n    input: {list(needs)}\n    output: touch("{name}")\n'
        f"    resources: {resources}\n    {more}\n"
    )


def planned(lab, *arguments, code=0):
    text = lab.gpuhpc("plan", "--site", lab.site, "--json", *arguments, code=code).stdout
    return {row["rule"]: row for row in json.loads(text)["sites"][0]["rules"]}


def test_a_quoted_size_in_a_profile_is_a_size(lab):
    lab.write(
        f"""
        executor: gpuhpc
        gpuhpc-site: {LAB}
        jobs: 9
        default-resources: {{mem_mb: "800", runtime: 1-0}}
        """,
        "profile/config.yaml",
    )
    lab.write(rule("a", "gpu=1", more='run: shell("echo {resources.mem_mb} > seen")'))
    options = planned(lab, "--profile=profile")["a"]["options"]
    assert {"--mem=800M", "--time=1440"} <= set(options) and "gpu" in str(options)
    lab.run(profile="profile")
    assert f" {' '.join(options)} " in lab.submissions()[0] and lab.read("seen") == "800"


def test_slurms_times_work_in_every_snakemake_of_a_run(lab):
    write = 'run: shell("echo {resources.runtime} >> seen")'
    lab.write(
        rule("remote", 'runtime="1h30m", slurm="gres=gpu:1", tasks=-1', more=write)
        + rule("local", 'runtime=lambda wildcards: "1-00:00:00"', ["remote"], write)
        + rule("direct", 'runtime="02:00:00"', ["local"])
        + "localrules: local\n"
    )
    lab.run("direct")
    first, second = lab.submissions()
    assert "--time=90 " in first and "gpu" in first and "--ntasks" not in first
    assert "--time=120 " in second and lab.lines("seen") == ["90", "1440"]


def test_a_runtime_that_can_be_read_in_two_ways_is_refused(lab):
    lab.write(rule("a", 'runtime="24:00"'))
    text = lab.run(code=1)
    assert '"24:00:00"' in text and "resource_patches" not in text and not lab.submissions()


def test_a_function_that_fails_hides_only_its_own_resource(lab):
    fails = "lambda wildcards: {}['key']"
    asks = {
        "memory": rule("memory", f"gpu=2, mem_mb={fails}", ["first"]),
        "cores": rule("cores", "gpu=2", ["first"], f'threads: {fails}\n    shell: ":"'),
        "count": rule("count", f"gpu={fails}", ["first"]),
        "ready": rule("ready", f"gpu=2, runtime={fails}"),
    }
    lab.write(rule("first", "gpu=0") + "".join(asks.values()))
    rows = planned(lab, *asks, code=1)
    assert rows["memory"]["asked"] == rows["cores"]["asked"] == "gpu=2"
    assert rows["count"]["asked"] is rows["count"]["options"] is None
    assert "the function for runtime raised KeyError" in rows["ready"]["error"]


def test_a_small_size_is_refused_unless_it_has_a_unit(lab):
    refused = {"bare": "mem=128", "function": "mem=lambda wildcards: 32", "part": "num_gpus=0.5"}
    refused["fraction"] = 'mem="1.5"'
    taken = {"own": 'extra="--nodes 4"', "grows": "hours=lambda wildcards: 1.4"}
    taken |= {"unit": 'mem="32MB"', "computed": "mem_mb=lambda wildcards: 32", "half": "hours=0.5"}
    rules = (rule(*each) for each in (refused | taken).items())
    lab.write("".join(rules).replace('4"\n    shell: ":"', '4"\n    shell: ": {resources.extra}"'))
    rows = planned(lab, *refused, *taken, code=1)
    assert {name for name, row in rows.items() if row["error"]} == set(refused)
    assert "--mem=32M" in rows["unit"]["options"] and "--time=30" in rows["half"]["options"]
    assert "--time=84" in rows["grows"]["options"] and "--nodes=1" in rows["own"]["options"]


def test_a_repeated_benchmark_gets_no_time_slices(lab):
    repeated = 'benchmark: repeat("times", 2)\n    shell: ":"'
    lab.write(rule("a", "resumable=True, runtime=60, time_slice=10", more=repeated))
    assert "--time=60" in planned(lab)["a"]["options"]


def test_a_time_that_yaml_has_made_a_number_is_refused(lab):
    lab.write(
        f"gpuhpc-site: {LAB}\njobs: 2\ndefault-resources:\n  runtime: 1:00:00", "p/config.yaml"
    )
    lab.write("limits: {b: 2:00:00}", "config.yaml")
    rules = rule("a", "gpu=1") + rule("b", 'runtime=config["limits"]["b"]')
    lab.write(f'configfile: "config.yaml"\n{rules}')
    plan = lab.gpuhpc("plan", "a", "b", "--profile=p", code=1).stdout
    for text in (lab.run("a", "b", profile="p", code=1), " ".join(plan.split())):
        assert "config.yaml, line 4, which has 1:00:00 without quotes" in text
        assert "config.yaml, line 1, which has 2:00:00 without quotes" in text


def test_a_rule_can_say_that_it_needs_no_gpu_where_that_is_also_the_default(lab):
    asks = {"silent": "gpu_jobs=1", "own": "gpu_jobs=1, gpu=0", "flag": "gpu_jobs=1"}
    lab.write("".join(rule(*each) for each in asks.items()))
    flags = ["--default-resources", "gpu=0", "--set-resources", "flag:gpu=0"]
    rows = planned(lab, *asks, *flags, code=1)
    assert [name for name, row in rows.items() if row["error"]] == ["silent"]


def test_a_cap_that_would_shrink_a_rule_stops_the_run(lab):
    shrunk = {
        "gpus": "gpu=2",
        "function": "gpu=lambda wildcards: 2",
        "typed": 'gpu="a100:2"',
        "synonym": "ngpu=1",
        "memory": 'mem="2GB"',
        "time": 'runtime="2h"',
    }
    kept = {"exact": "gpu=1, runtime=60", "counter": "io=5"}
    lab.write("".join(rule(*each) for each in (shrunk | kept).items()))
    caps = ["gpu=1", "ngpu=0", "mem_mb=500", "runtime=60", "io=1"]
    text = lab.run(*shrunk, *kept, "--default-resources", "--resources", *caps, code=1)
    assert {
        name for name in shrunk | kept if f"rule {name}: " in text.partition("because:")[2]
    } == set(shrunk)
    assert "it asks for gpu=2, but --resources gpu=1 allows less" in text
    assert not lab.submissions()


def test_a_cap_does_not_shrink_a_job_whose_gpus_are_known_late(lab):
    late = "gpu=lambda wildcards, input: 2 + len(open(input[0]).read())"
    lab.write(rule("first", "gpu=1") + rule("late", late, ["first"]))
    assert "it asks for gpu=2" in lab.run("late", "--resources", "gpu=1", code=1)
    assert len(lab.submissions()) == 1


@pytest.mark.parametrize("name", ["gpu", "slurm_extra"])
def test_a_group_is_not_submitted_without_gpus_that_are_not_known(lab, name):
    more = 'group: "g"\n    shell: ":"'
    late = f"{name}=lambda wildcards, input: open(input[0]).read()"
    lab.write(rule("first", "io=1", more=more) + rule("late", late, ["first"], more))
    assert "the GPUs of rule late depend on a file" in lab.run("late", code=1)
    assert not lab.submissions()
