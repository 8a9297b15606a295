"""The parts of a lasso path, against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy.special import expit

from zfree_fast.kernels import layout
from zfree_fast.kernels.solvers import active_set, bit_columns
from zfree_fast.networks import nodewise
from zfree_fast.runtime.rows import Rows
from zfree_fast.runtime.threads import Threads

from ..cases import assert_close, densities, rngs, sizes
from ..reference import lasso as reference


@njit
def passes(columns, members, slopes, within, first, second, lanes, sums):
    bit_columns.logits(columns.bits, members, slopes, first)
    loss = bit_columns.logistic_loss(columns, 0, first, second)
    bit_columns.column_sums(columns.bits, members, first, within, lanes, sums)
    return loss


@given(rngs, sizes(260), sizes(70), densities, st.sampled_from([0.1, 3, 1000]))
def test_passes_over_packed_columns(rng, n_rows, width, density, scale):
    X, weights = rng.random((n_rows, width)) < density, rng.random(n_rows)
    flipped, shares = rng.random(width) < 0.5, weights / weights.sum()
    columns = nodewise._pack(Rows(X, weights), np.arange(width), flipped, np.zeros(width))
    X = np.column_stack([flipped ^ X, np.ones(n_rows)])
    members = rng.permutation(width + 1)[: rng.integers(1, width + 2)].astype(np.uint32)
    slopes, within = rng.normal(0, scale, len(members)), rng.integers(width + 1)
    first, second = np.empty((2, len(columns.weights)))
    lanes, sums = np.empty(8 * len(members)), np.empty(len(members))

    loss = passes(columns, members, slopes, within, first, second, lanes, sums)
    chances = expit(X[:, members] @ slopes)
    assert_close(loss, reference.loss(X[:, members], X[:, 0], shares, slopes, 0)[0], float, scale)
    assert_close(second[:n_rows], shares * chances * (1 - chances), float, 2)
    assert_close(sums, (shares * (chances - X[:, 0]) * X[:, within]) @ X[:, members], float)


@njit
def solve(model, size, penalty):
    active_set.release(model, size, 0)
    active_set.minimise(model, size, penalty, 1e-10, 100 * size)


@given(rngs, sizes(70), sizes(100), st.sampled_from([1e-3, 0.03, 1]))
def test_a_quadratic_is_minimised_even_if_singular(rng, size, n_rows, penalty):
    A = np.column_stack([np.ones(n_rows), rng.normal(size=(n_rows, size - 1))])
    hessian, gradient = A.T @ A / n_rows, rng.normal(size=n_rows) @ A / n_rows
    matrices, vectors = (layout.zeros(n, size, float) for n in (2 * size, 6))
    model = active_set.Quadratic(*np.split(matrices, 2), *vectors, 1)
    model.hessian[:, :size], model.gradient[:size] = hessian, gradient
    model.scales[:size] = scales = rng.uniform(0.5, 2, size)

    solve(model, size, penalty)
    point, penalties = model.point[:size], penalty * scales * (np.arange(size) > 0)
    assert reference.violation(gradient + hessian @ point, point, penalties).max() < 1e-5
    assert np.count_nonzero(point) <= n_rows


@pytest.mark.parametrize("limit", ["_CALL_WORK", "_TASK_CELLS", "_PACKED_CELLS"])
def test_no_cut_of_the_work_changes_a_result(rng, monkeypatch, limit):
    rows = Rows(rng.random((150, 40)) < rng.random((150, 1)))
    with Threads(2) as engine:
        whole = nodewise.regress(rows, 0.25, engine)
        monkeypatch.setattr(nodewise, limit, 1)
        np.testing.assert_equal(nodewise.regress(rows, 0.25, engine), whole)
