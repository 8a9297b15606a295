"""Every example and every block of code in the documents runs, and the documents are whole."""

import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from matplotlib import pyplot
from scipy.io import savemat
from sklearn.base import BaseEstimator

import zfree_fast
from zfree_fast.methods.table import METHODS

from . import pictures

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
}
GUIDES = (
    "categorical-rbm command continuous default-fits ideas ising items likelihood losses missing "
    "networks potts rbm torch"
)
# Each example with its arguments for a small run, and something that it prints.
EXAMPLES = {
    "annealing --seeds 1": "annealing.png",
    "compare_methods nltcs": "| blocks of 4 |",
    "contacts": "contacts.png",
    "contacts family.fasta --distances distances.txt": "contacts.png",
    "demo": "draws.png",
    "demo --mnist images.mat": "filters.png",
    "denoise_patches --patches 2000 --epochs 3": "denoised.png",
    "ica_papers --trials 2": "Hyvarinen 2005",
    "lattice": "lattice.png",
    "missing_answers --tables 1": "missing.png",
    "nce_objective": "true 1.500 -1.324, fitted 1.50",
    "next_word words.txt": "next_word.png",
    "own_family": "denoising_score_matching",
    "questionnaire --resamples 20": "network.png",
    "spiral_field --rows 300": "spiral.png",
    "three_ways": "three_ways.png",
    "traits --units 2 --epochs 5": "traits.png",
    "two_clusters": "clusters.png",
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


@pytest.fixture
def _small_files(bits, rng, tmp_path, monkeypatch):
    Path("binary").mkdir()
    np.savez("binary/nltcs.npz", train=bits[:400, :4], test=bits[400:, :4])
    monkeypatch.setenv("ZFREE_DATA", str(tmp_path))
    savemat("images.mat", {"x_trn": bits[:100, :4].T.astype(np.uint8)})
    Path("words.txt").write_text("on 12 May he was in the United States " * 20)
    sequences = map("".join, rng.choice(list("ACGU"), (30, 9)))
    Path("family.fasta").write_text("".join(f">s{k}\n{x}\n" for k, x in enumerate(sequences)))
    np.savetxt("distances.txt", 9 - 4 * np.eye(9)[::-1])


@pytest.mark.usefixtures("_small_files")
@pytest.mark.parametrize(("command", "printed"), EXAMPLES.items(), ids=EXAMPLES)
def test_examples_run(command, printed, monkeypatch, capsys):
    name, *arguments = command.split()
    script = str(ROOT / "examples" / f"{name}.py")
    monkeypatch.setattr(sys, "argv", [script, *arguments])
    runpy.run_path(script, run_name="__main__")
    assert printed in capsys.readouterr().out
    assert Path(printed).exists() == printed.endswith(".png")
    for line, saved in pictures.COMMANDS.items():
        assert f"/{name}.py" not in line or all(Path(f"{x}.png").exists() for x in saved)


def test_no_example_is_left_out():
    tested = {command.split()[0] for command in EXAMPLES} | TESTED_ELSEWHERE
    assert {path.stem for path in ROOT.glob("examples/*.py")} == tested


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in GUIDES.split())])
def test_each_guide_has_a_picture(page):
    assert re.search(r"!\[.+\]\((docs/)?pictures/", PAGES[page])


def test_each_picture_is_small_and_is_shown_once_and_can_be_drawn_again():
    shown = re.findall(r"pictures/(\w+)\.png", "".join(PAGES.values()))
    sizes = {path.stem: path.stat().st_size for path in pictures.FOLDER.iterdir()}
    assert sorted(shown) == sorted(sizes) == sorted(pictures.NAMES)
    assert max(sizes.values()) < 80_000


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    assert page == "README.md" or f"]({page})" in PAGES["README.md"]
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in {re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings}


def test_the_changelog_is_headed_by_versions_from_this_one_down():
    headings = re.findall(r"(?m)^## (.*)", PAGES["CHANGELOG.md"])
    versions = [tuple(map(int, heading.split("."))) for heading in headings]
    assert headings[0] == zfree_fast.__version__
    assert versions == sorted(set(versions), reverse=True)


def test_the_api_page_names_everything_public():
    modules = zfree_fast, zfree_fast.losses, zfree_fast.networks, zfree_fast.plot, zfree_fast.torch
    names = {name for module in modules for name in module.__all__}
    for kind in (getattr(zfree_fast, name) for name in zfree_fast.__all__):
        if isinstance(kind, type):
            names |= {x for x in dir(kind) if not x.startswith(("_", "set_")) and x[-1] != "_"}
    assert names - set(dir(BaseEstimator)) <= set(re.findall(r"`(\w+)", PAGES["docs/api.md"]))
