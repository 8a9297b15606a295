"""The package's structure."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = (
    "torch",
    "plot",
    "estimators",
    "saving",
    "losses",
    "noise",
    "alignments",
    "inference",
    "solvers",
    "objectives",
    "engines",
    "models",
    "data",
    "kernels",
)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    package = ROOT / "zfree_fast"
    paths = [*package.glob(f"{layer}/*.py"), *package.glob(f"{layer}.py")]
    assert paths
    for path in paths:
        depth = len(path.relative_to(package).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == depth:
                assert node.module.split(".")[0] in LAYERS[LAYERS.index(layer) :], path


def test_kernels_refuse_their_plain_name():
    result = subprocess.run([sys.executable, "-c", "import kernels"], cwd=ROOT, capture_output=True)
    assert b"Import this folder as zfree_fast.kernels" in result.stderr


def test_every_module_is_in_a_layer():
    inside = {path.stem for path in (ROOT / "zfree_fast").iterdir() if path.stem[0] != "_"}
    assert inside == {*LAYERS, "py"}  # py.typed


def test_importing_needs_no_extra():
    extras = "Bio", "cupy", "dask", "matplotlib", "torch"
    script = f"import sys, zfree_fast; assert not sys.modules.keys() & {extras}"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0
