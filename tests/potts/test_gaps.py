"""Potts models that leave gaps out, and the scores of named mutants."""

import numpy as np
import pandas as pd
import pytest

from zfree_fast import Potts, load, read_alignment

from ..reference import potts as reference

LETTERS = np.array(list("ACGU-"))


def spelled(codes):
    return ["".join(row) for row in LETTERS[codes]]


@pytest.fixture(scope="module")
def family():
    """Return a model, and its draws with a fifth of their letters lost, as codes."""
    rng = np.random.default_rng(0)
    truth = reference.random_potts(rng, [4] * 4, 0.6)
    chances = np.exp(truth.log_p(truth.states()) - truth.log_partition())
    codes = rng.choice(truth.states(), 4000, p=chances)
    return truth, np.where(rng.random(codes.shape) < 0.2, 4, codes)


def slow(model):
    return reference.Potts(model.couplings_, model.fields_, np.full(4, 4))


def test_the_fit_is_the_optimum_without_the_gaps_terms(family):
    codes = family[1]
    model = Potts(gaps="ignore", l2=3, reweight=None, tol=1e-7).fit(spelled(codes))
    _, (by_pair, by_field) = slow(model).mean(codes, np.ones(len(codes)))
    assert model.alphabet_ == "ACGU"
    np.testing.assert_allclose(len(codes) * by_pair, -3 * model.couplings_, atol=2e-3)
    np.testing.assert_allclose(len(codes) * by_field, -0.02 * model.fields_, atol=2e-3)
    np.testing.assert_allclose(model.energy(spelled(codes)), -slow(model).log_p(codes), atol=1e-9)
    np.testing.assert_allclose(model.score_samples(spelled(codes)), -slow(model).losses(codes))


def test_sml_learns_the_distribution_of_whole_sequences(family):
    truth, codes = family
    model = Potts(method="sml", gaps="ignore", reweight=None, random_state=0).fit(spelled(codes))
    exact = truth.log_p(truth.states()) - truth.log_partition()
    assert np.exp(exact) @ (exact - model.log_likelihood(spelled(truth.states()))) < 0.05
    assert set("".join(model.sample(50))) == set("ACGU")


def test_what_a_gap_can_and_cannot_do(family, tmp_path):
    Potts(gaps="ignore", random_state=0).fit(spelled(family[1])).save(tmp_path / "model")
    model = load(tmp_path / "model")
    filled = model.impute(["A-GU"])[0]
    assert filled[1] in "ACGU"
    assert filled[0] + filled[2:] == "AGU"
    assert np.isnan(model.mutation_effects("A-GU")).sum(axis=1).tolist() == [0, 4, 0, 0]
    with pytest.raises(ValueError, match="Sequence 1 has a gap"):
        model.log_likelihood(["ACGU", "A-GU"])
    with pytest.raises(ValueError, match="is for aligned sequences"):
        Potts(gaps="ignore").fit(family[1])


def test_a_column_of_gaps_is_uniform_and_uncoupled():
    model = Potts(gaps="ignore").fit(["A-GU", "C-GA", "A-CU"])
    np.testing.assert_allclose(model.fields_[1], 0, atol=1e-6)
    np.testing.assert_allclose(model.couplings_[1], 0, atol=1e-6)


@pytest.fixture(scope="module", params=["state", "ignore"])
def focused(request, family, tmp_path_factory):
    """Return a model of the residues A11, C12, G14 and U15."""
    path = tmp_path_factory.mktemp("mutants") / "family.a3m"
    others = "".join(f">{k}\n{each}\n" for k, each in enumerate(spelled(family[1][:300])))
    path.write_text(">wild/11-15\nACaGU\n" + others)
    return Potts(gaps=request.param).fit(read_alignment(path, "wild"))


def test_mutants_score_the_change_in_energy(focused):
    names = ["A11C", "A11G,U15A", " c12u : G14T", "A11C/C12A/G14A", "G14G", "WT"]
    energies = focused.energy(["CCGU", "GCGA", "AUUU", "CAAU", "ACGU", "ACGU"])
    scores = focused.score_mutants(pd.Series(names, index=range(5, 11)))
    np.testing.assert_allclose(scores, energies[-1] - energies, atol=1e-9)
    assert focused.score_mutants("A11C") == scores[0]
    assert focused.score_mutants([]).shape == (0,)


def test_mutants_outside_the_model_are_counted(focused):
    with pytest.warns(UserWarning, match="3 of the 4 mutants get NaN") as caught:
        scores = focused.score_mutants(["A13C", "A11C", "A11C,G99A", "A11*"])
    assert (np.isnan(scores).tolist(), len(caught)) == ([True, False, True, True], 1)


@pytest.mark.parametrize("name", ["A11C,A11G", "A11W", "11C", "", np.nan, "p.Ala11Cys", "n.11del"])
def test_a_name_that_cannot_be_read_gets_nan(focused, name):
    with pytest.warns(UserWarning, match="1 of the 2 mutants get NaN"):
        np.testing.assert_array_equal(focused.score_mutants(["WT", name]), [0, np.nan])


def test_another_numbering_needs_an_offset(focused):
    with pytest.raises(ValueError, match=r"Mutant 2, 'C11A', .* A at 11, and not C.* an offset"):
        focused.score_mutants(["WT", "C11A"])
    assert focused.score_mutants("C11A", offset=1) == focused.score_mutants("C12A")
    assert focused.score_mutants("n.[1A>G;5T>A]", 10) == focused.score_mutants("A11G,U15A")


def test_mutants_need_a_focus():
    with pytest.raises(ValueError, match="no focus"):
        Potts().fit(["ACGU", "ACGA"]).score_mutants(["A1C"])
