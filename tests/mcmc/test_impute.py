"""Imputation: its values, and the containers that it gives back."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import softmax

from zfree_fast import BernoulliRBM, Ising

from ..cases import KINDS, random_model, ready, rngs
from ..reference import models as reference
from .cases import assert_drawn_from, magnet

every_kind = pytest.mark.parametrize("kind", KINDS)
every_way = pytest.mark.parametrize("how", ["mode", "mean", "sample"])


def conditional(slow, row):
    """Return a row's completions and their probabilities."""
    filled = reference.completions(row[None], np.flatnonzero(np.isnan(row)))[:, 0]
    return filled, softmax(slow.log_p(filled))


@pytest.fixture
def gaps(rng, bits):
    mask = rng.random((40, 6)) < 0.3
    mask[0], mask[1], mask[:, 5] = True, False, True
    return np.where(mask, np.nan, bits[:40])


@every_kind
@given(rng=rngs, width=st.integers(1, 12), share=st.floats(0, 1))
def test_a_few_missing_bits_are_exact(kind, rng, width, share):
    slow = random_model(rng, kind, width, 1)
    X = np.where(rng.random((9, width)) < share, np.nan, rng.random((9, width)) < 0.5)
    model, cases = ready(slow, kind), [conditional(slow, row) for row in X]
    np.testing.assert_allclose(model.impute(X, "mean"), [p @ rows for rows, p in cases], atol=1e-10)
    np.testing.assert_array_equal(model.impute(X), [rows[p.argmax()] for rows, p in cases])


@every_kind
@pytest.mark.parametrize("holes", [[1, 2, 4], [2]])
def test_exact_draws(rng, kind, holes):
    slow, row = random_model(rng, kind, 6, 1), np.array([1.0, 0, 1, 0, 1, 1])
    row[holes] = np.nan
    draws = ready(slow, kind).impute(np.tile(row, (20_000, 1)), how="sample")
    assert_drawn_from(draws[:, np.isnan(row)], conditional(slow, row)[1])


@every_kind
def test_many_missing_bits_use_clamped_chains(rng, kind):
    slow = random_model(rng, kind, 20, 0.7, n_hidden=8)
    X = rng.permuted(np.c_[np.full((8, 14), np.nan), rng.random((8, 6)) < 0.5], axis=1)
    model, cases = ready(slow, kind), [conditional(slow, row) for row in X]
    means = np.array([p @ rows for rows, p in cases])
    np.testing.assert_allclose(model.impute(X, "mean"), means, atol=0.03)
    np.testing.assert_array_equal(model.impute(X), [rows[p.argmax()] for rows, p in cases])
    draws = model.impute(np.tile(X[0], (500, 1)), "sample")
    np.testing.assert_allclose(draws.mean(axis=0), means[0], atol=0.08)


def test_chains_follow_the_observed_values_into_a_distant_mode():
    X = np.full((22, 60), np.nan)
    X[0, :3], X[1, :3] = 1, -1
    means = magnet(60, 0.08, 0)[0].impute(X, "mean").mean(axis=1)
    np.testing.assert_allclose(means[:2], [1, -1], atol=0.01)
    assert np.mean(means[2:] ** 2) ** 0.5 < 0.2  # with nothing observed, both modes count


@every_way
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.csc_matrix])
def test_observed_values_and_containers_are_kept(bits, gaps, how, dtype, container):
    X = container((0.75 * gaps).astype(dtype))
    filled = BernoulliRBM(3, random_state=0).fit(bits).impute(X, how)
    assert (type(filled), filled.dtype) == (type(X), dtype)
    before, after = (sparse.csr_array(each).toarray() for each in (X, filled))
    np.testing.assert_array_equal(before, 0.75 * gaps)
    np.testing.assert_array_equal(np.where(np.isnan(gaps), np.nan, after), before)
    assert np.isfinite(after).all()


@pytest.mark.parametrize(
    ("levels", "dtype"),
    [
        ((0, 1), "float32"),
        ((-1, 1), "Int8"),
        ((1, 2), "Float64"),
        ((False, True), "boolean"),
        ((False, True), object),
        (("no", "yes"), object),
        (("no", "yes"), "string"),
        (("low", "high"), pd.CategoricalDtype(["low", "high"])),
        ((0, 1), pd.CategoricalDtype([0, 1])),
    ],
    ids=str,
)
def test_a_frame_comes_back_with_its_labels_and_dtypes(bits, gaps, levels, dtype):
    def frame(values):
        cells = np.array([*levels, None], object)[np.nan_to_num(values, nan=2).astype(int)]
        return pd.DataFrame(cells, [7] * len(cells), list("abcdef")).astype(dtype)

    model, plain, X = Ising().fit(frame(bits)), Ising().fit(bits), frame(gaps)
    pd.testing.assert_frame_equal(model.impute(X), frame(plain.impute(gaps)))
    pd.testing.assert_frame_equal(X, frame(gaps))
    if isinstance(levels[0], str):
        with pytest.raises(ValueError, match="not numbers, so they have no mean"):
            model.impute(X, "mean")
    else:
        expected = levels[0] + (levels[1] - levels[0]) * plain.impute(gaps, "mean")
        np.testing.assert_allclose(model.impute(X, "mean").to_numpy(float), expected, atol=1e-6)


def test_text_keeps_its_spelling_and_a_column_may_be_blank():
    X = [["no", "no"]] * 9 + [["yes", "yes"]] * 9 + [["no", "yes"]]
    model = Ising().fit(X)
    assert model.impute([["YES ", ""], [" ", "No"]]).tolist() == [["YES ", "yes"], ["no", "No"]]
    assert model.impute([["no", None]]).tolist() == [["no", "no"]]
    assert model.impute([[np.nan, np.nan]]).tolist()[0][0] in ("no", "yes")
    frame = pd.DataFrame({0: pd.Categorical(["yes", None]), 1: [np.nan, "no"]})
    assert model.impute(frame).to_numpy().tolist() == [["yes", "yes"], ["no", "no"]]
    blank = pd.DataFrame({0: ["yes"], 1: [np.nan]})
    assert model.impute(blank).to_numpy().tolist() == [["yes", "yes"]]


def test_complete_rows_are_copied_and_bad_values_are_still_refused(bits):
    model = Ising().fit(bits)
    filled = model.impute(bits)
    assert (filled.dtype, filled.tolist()) == (bits.dtype, bits.tolist())
    assert not np.shares_memory(filled, bits)
    with pytest.raises(ValueError, match=r"Column 1 of X holds 2\.0 in row 0"):
        model.impute([[np.nan, 2, 0, 0, 0, 0]])


def test_masked_cells_are_missing(bits, gaps):
    model, masked = Ising().fit(bits), np.ma.array(bits[:40], mask=np.isnan(gaps))
    np.testing.assert_array_equal(model.impute(masked), model.impute(gaps))
