"""`sample(n, given=row)`, against enumeration."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax
from scipy.stats import chisquare

from zfree_fast import BernoulliRBM, CategoricalRBM, Ising, IsingLasso, Potts

from ..cases import two_modes
from .cases import model_and_values

NAN = np.nan
KINDS = "dense", "sparse", "rbm", "spins", "potts", "categorical"


@pytest.mark.parametrize("annealed", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_draws_follow_the_conditional(rng, kind, annealed, monkeypatch):
    model, states = model_and_values(kind, rng)
    for name in ["states.MOST_BITS", "states._MOST_STATES"] * annealed:
        monkeypatch.setattr(f"zfree_fast.energy.{name}", 0)
        monkeypatch.setattr("zfree_fast.categorical_rbm.states.MOST_STATES", 0)
    row = [states[0][-1], NAN, NAN, states[3][0], NAN]
    rows = np.array(list(itertools.product(row[:1], states[1], states[2], row[3:4], states[4])))
    draws = model.sample(20_000, 0, given=row)
    counts = (draws[:, None] == rows).all(axis=2).sum(axis=0)
    assert counts.sum() == len(draws)
    assert chisquare(counts, len(draws) * softmax(-model.energy(rows))).pvalue > 1e-3


def test_a_temperature_applies_to_the_held_columns_pull_too():
    model = Ising.from_parameters([[0, 1], [1, 0]], [0, 0.5])
    draws = model.sample(20_000, 0, given=[1, NAN], temperature=3)
    assert draws[:, 1].mean() == pytest.approx(softmax([0, 0.5])[1], abs=0.01)


@pytest.mark.parametrize("model", [BernoulliRBM(30), Ising(l2=30)], ids=["rbm", "ising"])
def test_distant_modes_get_their_conditional_shares(model):
    """The truth is from the model's own draws, of which those that have the held bits are kept."""
    free = model.set_params(random_state=0).fit(two_modes(40)).sample(30_000)
    for held in [1, 0], [1], [0, 0, 0]:
        ours = model.sample(1000, given=dict(enumerate(held)))
        kept = free[(free[:, : len(held)] == held).all(axis=1)]
        shares = [(draws.mean(axis=1) > 0.5).mean() for draws in (ours, kept)]
        assert shares[0] == pytest.approx(shares[1], abs=0.08)


def test_a_row_may_come_in_any_form(bits):
    frame = pd.DataFrame(np.where(bits, "yes", "no"), columns=list("abcdef"))
    model, row = IsingLasso().fit(frame), [None, "yes", None, "no", None, None]
    expected = model.sample(50, 0, given=row)
    assert (set(expected[:, 0]), set(expected[:, 1])) == ({"yes", "no"}, {"yes"})
    for given in (
        {"d": "no", "b": "yes"},
        pd.Series(row, frame.columns)[::-1],
        pd.DataFrame([row], columns=frame.columns),
        np.ma.masked_equal(["", "yes", "", "no", "", ""], ""),
        [row],
    ):
        np.testing.assert_array_equal(model.sample(50, 0, given=given), expected)
    np.testing.assert_array_equal(model.sample(9, 0, given={}), model.sample(9, 0))
    assert model.sample(2, given=frame.iloc[0]).tolist() == [frame.iloc[0].tolist()] * 2


def test_an_rbm_keeps_grey_values():
    model = BernoulliRBM.from_parameters([[8.0, 4]], [0, -2], [-2])
    for given in [0.25, NAN], sparse.csr_array([[0.25, NAN]]):
        draws = model.sample(20_000, 0, given=given)
        assert (draws[:, 0] == 0.25).all()
        expected = softmax(-model.energy([[0.25, 0], [0.25, 1]]))[1]
        assert draws[:, 1].mean() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("model", [Potts(method="sml"), CategoricalRBM(8, n_iter=40)], ids=str)
def test_a_sequence_is_completed(model):
    hairpins = [f"{a}{loop}{b}" for a, b in ("AU", "UA", "GC", "CG") for loop in "ACGU"] * 30
    model.set_params(random_state=0).fit(hairpins, sample_weight=np.full(len(hairpins), 30))
    for given in "G??", ["G??"]:
        draws = model.sample(200, given=given)
        assert {each[0] for each in draws} == {"G"}
        assert np.mean([each[2] == "C" for each in draws]) > 0.9


def test_refusals(bits):
    model = Ising(l2=1).fit(bits)
    for given, message in [
        (bits[:2], "one row, not 2"),
        ([1, NAN], "2 features"),
        ({"x": 1}, "column 'x', which the model lacks"),
        ({0: 2}, "holds 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.sample(given=given)
