"""The Potts kernels, against the slow reference."""

import mmap

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from zfree_fast import losses
from zfree_fast.kernels.potts import conditionals as kernels
from zfree_fast.potts.conditionals import block_sums
from zfree_fast.potts.sites import Sites

from ..cases import assert_close, dtypes, rngs, sizes
from ..reference import potts as reference
from .checks import RNG, check_family, check_loss, fast, gap_shares, ragged, rows_for, with_gaps


@given(rngs, dtypes, st.tuples(sizes(70), sizes(17), sizes(33)), st.sampled_from([0.3, 4, 1e3]))
@example(RNG, np.float32, (4200, 3, 4), 1)  # threads share the rows
@example(RNG, np.float64, (1030, 4, 130), 1)  # they share the sites, each of several panels
def test_loss(rng, dtype, shape, scale):
    check_loss(rng, dtype, shape, scale)


@given(rngs, ragged, sizes(70), gap_shares)
@example(RNG, [4, 4, 4], 2100, 0.6)  # gaps are commoner than any state, in several batches
def test_family(rng, counts, n_rows, gaps):
    check_family(rng, counts, n_rows, gaps=gaps)


@given(rngs, dtypes, ragged, sizes(70), gap_shares)
def test_scores_of_rows(rng, dtype, counts, n_rows, gaps):
    model = reference.random_potts(rng, counts, 1, dtype)
    X = with_gaps(rng, rows_for(rng, model, n_rows), gaps)
    assert_close(fast(model, dtype).site_losses(X), model.losses(X), dtype)
    assert_close(fast(model, dtype).energy(X), -model.log_p(X), dtype)
    assert_close(fast(model, dtype).energy(X[:2]), -model.log_p(X[:2]), dtype, len(counts))


def test_offsets_pass_32_bits():
    """Only the last strip of the matrix is touched, and its gradient overwrites it."""
    sites, last = Sites(np.full(2300, 21)), slice(2299, 2300)
    try:
        memory = mmap.mmap(-1, 4 * sites.side**2)
    except OSError:
        pytest.skip("this machine does not grant 9 GB of addresses")
    couplings = by_coupling = np.ndarray((sites.side,) * 2, np.float32, memory)
    fields, by_field = np.zeros((2, sites.side), np.float32)
    row, column = sites.starts[-3:-1] + 1
    assert row * sites.side > 2**31
    couplings[row, column] = np.log(20)  # which gives that state half of the probability
    index, scores = sites.index(np.ones((1, 2300))), np.zeros((2, 64))
    weights, gradients = np.eye(64, dtype=np.float32)[0], (by_coupling, by_field)
    kernels.conditionals((couplings, fields), sites.starts, index, weights, last, scores, gradients)
    assert (scores[0, 0], by_coupling[row, column]) == pytest.approx((np.log(2), -0.5))


def test_blocks_and_short_calls_add_up_to_the_whole(rng, monkeypatch):
    slow = reference.random_potts(rng, [3, 21, 4], 1)
    model, X, weights = fast(slow, np.float64), rows_for(rng, slow, 2500), rng.random(2500)
    parts = [block_sums(model, X[each], weights[each]) for each in (slice(700), slice(700, None))]
    monkeypatch.setattr(kernels, "_CALL_CELLS", 1)
    loss, gradients = block_sums(model, X, weights)
    assert_close(parts[0][0] + parts[1][0], loss, np.float64)
    assert_close(loss, weights @ slow.losses(X), np.float64)
    for first, second, whole in zip(parts[0][1], parts[1][1], gradients, strict=True):
        assert_close(first + second, whole, np.float64)


@pytest.mark.parametrize("n_rows", [2, 5000])
def test_the_loss_without_weights_is_a_mean(n_rows):
    X = np.zeros((n_rows, 2), int)
    loss, gradients = losses.potts_pseudolikelihood(X, np.zeros((2, 2, 4, 4)), np.zeros((2, 4)))
    assert loss == pytest.approx(2 * np.log(4))
    assert gradients[1][0] == pytest.approx([-0.75, 0.25, 0.25, 0.25])


def changed(array, index, value):
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": [[0, 3]]}, "Column 1 of X holds 3 in row 0.*codes 0 to 2"),
        ({"X": [[-1, 0]]}, "holds -1"),
        ({"X": [[0.5, 0]]}, "holds 0.5"),
        ({"X": [[np.nan, 0]]}, "missing value"),
        ({"X": [[0, 1, 2]]}, "X has 3 columns"),
        ({"fields": np.zeros((2, 4))}, r"must be \(L, L, q, q\)"),
        ({"couplings": np.ones((2, 2, 3, 3))}, r"couplings\[0, 0\] is not zero"),
        ({"couplings": changed(np.zeros((2, 2, 3, 3)), (0, 1), 1)}, "must be symmetric"),
        ({"couplings": changed(np.zeros((2, 2, 3, 3)), (1, 0), np.nan)}, "NaN"),
    ],
)
def test_the_loss_names_bad_input(change, message):
    arguments = {"X": [[0, 1]], "couplings": np.zeros((2, 2, 3, 3)), "fields": np.zeros((2, 3))}
    with pytest.raises(ValueError, match=message):
        losses.potts_pseudolikelihood(**arguments | change)
