"""Every example and every block of code in the documents runs, and the documents are whole."""

import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.base import BaseEstimator

import zfree_fast
from zfree_fast.methods.table import METHODS

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
}
# Each example's arguments for a small run, and something that it prints.
EXAMPLES = {
    "compare_methods": (["nltcs"], "| blocks of 4 |"),
    "contacts": ([], "contacts.png"),
    "demo": ([], "draws.png"),
    "denoise_patches": (["--patches", "2000", "--epochs", "3"], "denoised.png"),
    "ica_papers": (["--trials", "2"], "Hyvarinen 2005"),
    "nce_objective": ([], "true 1.500 -1.324, fitted 1.50"),
    "own_family": ([], "denoising_score_matching"),
    "questionnaire": (["--resamples", "20"], "network.png"),
    "spiral_field": (["--rows", "300"], "spiral.png"),
}
TESTED_ELSEWHERE = {"neural_energy", "recommender", "two_towers"}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_code_in_the_documents_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)
    assert blocks
    with mock.patch.dict(METHODS):  # one page adds a method
        exec("\n".join(blocks), {})


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, monkeypatch, capsys, bits, tmp_path):
    (arguments, printed), script = EXAMPLES[name], str(ROOT / "examples" / f"{name}.py")
    (tmp_path / "binary").mkdir()
    np.savez(tmp_path / "binary" / "nltcs.npz", train=bits[:400, :4], test=bits[400:, :4])
    monkeypatch.setenv("ZFREE_DATA", str(tmp_path))
    monkeypatch.setattr(sys, "argv", [script, *arguments])
    runpy.run_path(script, run_name="__main__")
    assert printed in capsys.readouterr().out
    assert Path(printed).exists() == printed.endswith(".png")


def test_no_example_is_left_out():
    assert {path.stem for path in ROOT.glob("examples/*.py")} == {*EXAMPLES, *TESTED_ELSEWHERE}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    assert page == "README.md" or f"]({page})" in PAGES["README.md"]
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in {re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings}


def test_the_api_page_names_everything_public():
    modules = zfree_fast, zfree_fast.losses, zfree_fast.networks, zfree_fast.plot, zfree_fast.torch
    names = {name for module in modules for name in module.__all__}
    for kind in (getattr(zfree_fast, name) for name in zfree_fast.__all__):
        if isinstance(kind, type):
            names |= {x for x in dir(kind) if not x.startswith(("_", "set_")) and x[-1] != "_"}
    assert names - set(dir(BaseEstimator)) <= set(re.findall(r"`(\w+)", PAGES["docs/api.md"]))
