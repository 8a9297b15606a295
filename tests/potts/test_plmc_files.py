"""plmc's and CCMpred's files."""

import numpy as np
import pytest

from zfree_fast import Ising, Potts, read_alignment, read_plmc, write_couplings, write_plmc

from .. import families
from ..reference import potts as reference
from .plmc_reader import parts

TEXT = ">wild/7-10\nACGU\n>a\nACGA\n>lost\n---A\n>b\nG-CU\n>c\nACGU\n>d\nUACC\n"


@pytest.fixture
def alignment(tmp_path):
    (tmp_path / "family.fasta").write_text(TEXT)
    return read_alignment(tmp_path / "family.fasta", "wild").filter(min_coverage=0.5)


def test_a_model_file_holds_what_plmcs_would(alignment, tmp_path):
    model = Potts(gaps="ignore", l2=3, max_iter=70).fit(alignment)
    write_plmc(model, alignment, tmp_path / "model")
    found = parts(tmp_path / "model")
    assert found["counts"] == (4, 4, 5, 1, 70)
    assert found["reals"] == pytest.approx((0.2, 0.01, 1.5, 0, 4))
    assert found["alphabet"] == found["focus"] == (b"ACGU",)
    assert (found["neighbours"], found["positions"]) == ((2, 1, 0, 1, 2, 1), (7, 8, 9, 10))
    np.testing.assert_allclose(found["rates"][1], [1 / 3, 2 / 3, 0, 0], atol=1e-6)
    np.testing.assert_allclose(
        found["pair_marginals"][0][[0, 3], [1, 0]], [2 / 3, 1 / 3], atol=1e-6
    )
    np.testing.assert_allclose(found["couplings"][1], model.couplings_[0, 2], atol=1e-6)


@pytest.mark.parametrize("gaps", ["state", "ignore"])
@pytest.mark.parametrize("focus", ["wild", None])
def test_a_model_comes_back(alignment, tmp_path, gaps, focus):
    alignment = alignment if focus else list(alignment)
    model = Potts(gaps=gaps).fit(alignment)
    write_plmc(model, alignment, tmp_path / "model")
    back = read_plmc(tmp_path / "model")
    assert (back.gaps, back.alphabet_, back.focus_) == (gaps, model.alphabet_, model.focus_)
    assert back.positions_.tolist() == model.positions_.tolist()
    np.testing.assert_allclose(back.energy(alignment), model.energy(alignment), atol=1e-5)


def test_scores_of_pairs(alignment, tmp_path):
    model = Potts().fit(alignment)
    write_couplings(model, tmp_path / "plmc")
    lines = [line.rsplit(" ", 1) for line in (tmp_path / "plmc").read_text().splitlines()]
    norms = np.linalg.norm(model.couplings_, axis=(2, 3))
    means = norms.sum(axis=1) / 3
    expected = (norms - np.outer(means, means) / means.mean())[np.triu_indices(4, 1)]
    assert [start for start, _ in lines[2:4]] == ["7 A 10 U 0", "8 C 9 G 0"]
    np.testing.assert_allclose([float(score) for _, score in lines], expected, atol=1e-6)
    write_couplings(model, tmp_path / "matrix", format="ccmpred")
    scores, apart = model.contact_scores(), ~np.eye(4, dtype=bool)
    assert (tmp_path / "matrix").read_text().count("\t\n") == 4
    matrix = np.loadtxt(tmp_path / "matrix")
    np.testing.assert_allclose(matrix, apart * (scores - scores[apart].min()), atol=1e-8)


def test_plmcs_own_file_gives_its_energies():
    path = families.path("small.plmc.model", "expected")
    model, found = read_plmc(path), parts(path)
    upper = np.zeros((12, 12, 20, 20))
    upper[np.triu_indices(12, 1)] = found["couplings"]
    slow = reference.Potts(upper + upper.transpose(1, 0, 3, 2), found["fields"], np.full(12, 20))
    alignment = read_alignment(families.path("small.fasta"), "target")
    codes = np.array([[*map(model.alphabet_.find, each)] for each in alignment])
    np.testing.assert_allclose(model.energy(alignment), -slow.log_p(codes), atol=1e-4)
    assert (model.focus_, model.positions_[0]) == (alignment[0], 21)


@pytest.mark.parametrize(
    "spoil", [lambda x: x[:-1], lambda x: x + b"\0", lambda x: b"", lambda x: x[::-1]]
)
def test_a_damaged_model_is_refused(alignment, tmp_path, spoil):
    path = tmp_path / "model"
    write_plmc(Potts().fit(alignment), alignment, path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match="model: It is cut off, or is not plmc's"):
        read_plmc(path)


def test_other_models_are_refused(tmp_path):
    table = np.eye(3, dtype=int)
    with pytest.raises(TypeError, match="must be a fitted Potts"):
        write_couplings(Ising(), tmp_path / "file")
    with pytest.raises(ValueError, match="is for sequences"):
        write_plmc(Potts(method="pseudolikelihood").fit(table), table, tmp_path / "file")
    assert not list(tmp_path.iterdir())
