"""Rules for the source that ruff and import-linter cannot check."""

import ast
import re

import pytest
from harness import REPO

from snakemake_executor_plugin_gpuhpc.snakemake_internals.names import NEEDED

PACKAGE = REPO / "snakemake_executor_plugin_gpuhpc"
# These are answers, and not failures.
CONTROL_FLOW = {"queue.Empty", "subprocess.TimeoutExpired", "KeyboardInterrupt", "SystemExit"}


def swallows(handler):
    inside = list(ast.walk(handler))
    raises = any(isinstance(node, ast.Raise) for node in inside)
    uses_error = any(isinstance(node, ast.Name) and node.id == handler.name for node in inside)
    return not (raises or uses_error or ast.unparse(handler.type) in CONTROL_FLOW)


@pytest.mark.parametrize("package", sorted({path.parent.name for path in PACKAGE.rglob("*.py")}))
def test_no_exception_is_swallowed_without_a_debug_line(package):
    silent = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for path in PACKAGE.rglob("*.py")
        if path.parent.name == package
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ExceptHandler) and swallows(node)
    ]
    assert not silent


def private_names(path):
    """Yield the private names that a file uses on objects other than `self`, also by getattr."""
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Attribute(value=ast.Name("self" | "cls")):
                pass
            case (
                ast.Attribute(attr=name)
                | ast.Call(
                    func=ast.Name("getattr" | "hasattr" | "setattr" | "delattr"),
                    args=[_, ast.Constant(name), *_],
                )
            ) if re.match(r"_(?!_|(asdict|fields|replace|exit|run_exitfuncs)$)", name):
                yield name


def test_the_private_names_of_snakemake_that_are_used_are_those_that_are_checked():
    declared = {each.target.rpartition(".")[2] for each in NEEDED}
    paths = PACKAGE.glob("snakemake_internals/*.py")
    used = {name for path in paths for name in private_names(path)}
    assert used == {name for name in declared if name.startswith("_")}


def test_only_snakemake_internals_uses_them():
    """Ruff checks this too, but it does not see through getattr."""
    paths = {*PACKAGE.glob("snakemake_adapter/**/*.py"), *PACKAGE.glob("runner/**/*.py")}
    assert not [(p.name, n) for p in paths for n in private_names(p)]
