"""The package's structure, and the code in its documents."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = (
    "README.md",
    *(f"docs/{name}.md" for name in ("ising", "items", "likelihood", "losses", "methods", "rbm")),
)
LAYERS = (
    "torch",
    "plot",
    "estimators",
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


@pytest.mark.parametrize("page", PAGES)
def test_code_in_the_documents_runs(page):
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    )
    assert blocks
    exec("\n".join(blocks), {})
