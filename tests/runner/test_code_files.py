"""Which files count as a job's code, and which config values a script reads."""

import pytest

from snakemake_executor_plugin_gpuhpc.runner.checkpointing.code_files import digests_of_code
from snakemake_executor_plugin_gpuhpc.snakemake_internals import config_values

PROJECT = {
    "train.py": '"""See plot.py."""\nimport data\nfrom lab.models import Net\nopen("m.json", "w")',
    "data.py": '\ufeffopen("settings.yaml")\r\n',
    "settings.yaml": "# not plot.py\n_target_: extra.Thing",
    "extra.py": "",
    "plot.py": "",
    "m.json": "",
    "src/lab/__init__.py": "",
    "src/lab/__main__.py": "",
    "src/lab/models/__init__.py": "from .net import Net",
    "src/lab/models/net.py": "from .. import layers",
    "src/lab/layers.py": "",
    "src/lab/unused.py": "",
    "tools/run": '#!/bin/bash\npython "$(dirname "$0")/fit.py" > m.json',
    "tools/fit.py": "",
    "my code/fit.R": 'source("utils.R")',
    "utils.R": "",
    "app.py": '@hydra.main(config_path="conf")\ndef main(): pass',
    "conf/model/big.yaml": "",
    "zoo/load.py": 'import_module(f"nets.{name}")',
    "nets/big.py": "",
    "joined.py": 'Path(__file__).parent / "conf" / "model" / "big.yaml"',
    "old.py": "print 'extra.py'",
}
TRAIN = {"train.py", "data.py", "settings.yaml", "extra.py", "src/lab/__init__.py"}
TRAIN |= {"src/lab/models/__init__.py", "src/lab/models/net.py", "src/lab/layers.py"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, text in PROJECT.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "tools/run").chmod(0o755)
    monkeypatch.setenv("PROJECT", str(tmp_path))
    monkeypatch.setenv("PATH", "/usr/bin")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python train.py --mode plot", TRAIN),
        ("torchrun --standalone $PROJECT/train.py", TRAIN),
        ("python -m train", TRAIN),
        ("python -m lab", {"src/lab/__init__.py", "src/lab/__main__.py"}),
        ("cd tools && python fit.py", {"tools/fit.py"}),
        ("tools/run", {"tools/run", "tools/fit.py"}),
        ("Rscript 'my code/fit.R'", {"my code/fit.R", "utils.R"}),
        ("python plot.py --config=m.json", {"plot.py", "m.json"}),
        ("python plot.py --metrics m.json --out settings.yaml", {"plot.py"}),
        ("python plot.py --config-path .", {"plot.py", "settings.yaml", "extra.py"}),
        ("python app.py", {"app.py", "conf/model/big.yaml"}),
        ("python zoo/load.py", {"zoo/load.py", "nets/big.py"}),
        ("python joined.py", {"joined.py", "conf/model/big.yaml"}),
        ("python2 old.py", {"old.py", "extra.py"}),
        ("/usr/bin/env ls results > m.json", set()),
    ],
)
def test_the_files_that_a_command_uses(project, command, expected):
    assert set(digests_of_code(command, "", project, own=())) == expected


def test_a_script_counts_by_its_imports_and_an_output_does_not_count(project):
    found = digests_of_code("", str(project / "train.py"), project, {str(project / "data.py")})
    assert set(found) == TRAIN - {"train.py", "data.py"}


def test_the_search_leaves_out_installed_packages_and_has_a_limit(project, monkeypatch):
    (installed := project / "lib/site-packages").mkdir(parents=True)
    (installed / "torch.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(installed))
    for number in range(400):
        (project / f"m{number}.py").write_text(f"import torch, m{number + 1}")
    found = digests_of_code("python m0.py", "", project, own=())
    assert set(found) == {f"m{number}.py" for number in range(300)}


CONFIG = {"lr": 1, "train": {"epochs": 2, "seed": 3}}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("from snakemake.script import snakemake\nsnakemake.input[0]  # run by snakemake", []),
        ("snakemake.config['lr'], snakemake.config.get(\"missing\", 5)", [1, None]),
        ('snakemake.config["train"]["epochs"]', [2]),
        ('snakemake@config[["train"]][["seed"]]; snakemake@config$lr', [3, 1]),
        ("echo ${snakemake_config[lr]}", [1]),
        ("print('run #1', snakemake.config['lr'])", [1]),
        ("snakemake.config['l' + 'r']", [CONFIG]),
        ("snakemake.config[key]", [CONFIG]),
        ("settings = snakemake.config", [CONFIG]),
        ("main(snakemake)", [CONFIG]),
    ],
)
def test_the_config_values_that_a_script_reads(script, expected):
    assert config_values.values_read_by(script, CONFIG) == expected
