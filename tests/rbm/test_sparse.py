"""Sparse rows stay sparse, and give what dense ones do."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit

from zfree_fast import BernoulliRBM
from zfree_fast.kernels.rbm.sparse_rows import hidden_means
from zfree_fast.rbm.model import pad_layers
from zfree_fast.runtime import rows as rows_module
from zfree_fast.runtime.rows import Rows

from ..cases import assert_close, dtypes, fitted, random_rbm, rngs, sizes


def grey(rng, shape, density):
    return rng.random(shape) * (rng.random(shape) < density)


def untidy(X):
    """Return a CSR matrix with each value in two halves, and its columns out of order."""
    tidy = sparse.csr_array(X[:, ::-1])
    columns = X.shape[1] - 1 - tidy.indices
    return sparse.csr_array((tidy.data.repeat(2) / 2, columns.repeat(2), 2 * tidy.indptr), X.shape)


@given(rngs, sizes(20), sizes(140), sizes(140), st.sampled_from([0, 0.1, 1]), dtypes)
def test_hidden_means(rng, n_rows, width, n_hidden, density, dtype):
    model, X = random_rbm(rng, width, n_hidden, 0.3, dtype), grey(rng, (n_rows, width), density)
    weights, _, bias = pad_layers(model.components.T, model.visible, model.hidden, dtype)
    rows = Rows(sparse.csr_array(X)).take_sparse(slice(0, n_rows), dtype)
    hidden_means(rows, weights, bias, out := np.empty((n_rows, n_hidden), dtype))
    assert_close(out, expit(X @ model.components.T + model.hidden), dtype)


@given(rngs, sizes(40), sizes(20), st.booleans())
def test_marginals_are_exact_for_constant_columns(rng, n_rows, width, is_weighted):
    X = np.column_stack([np.zeros(n_rows), np.ones(n_rows), grey(rng, (n_rows, width), 0.3)])
    weights = rng.random(n_rows) if is_weighted else None
    means = Rows(untidy(X), weights).means()
    assert means[:2].tolist() == [0, 1]
    np.testing.assert_allclose(means, np.average(X, axis=0, weights=weights), rtol=1e-6)


@pytest.mark.parametrize("container", [sparse.csr_array, untidy])
@pytest.mark.parametrize("call", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "arguments", [{}, {"method": "cd"}, {"binarize": 0.6}, {"binarize": -1}], ids=str
)
def test_the_results_are_those_of_dense_rows(rng, container, call, arguments):
    X = grey(rng, (90, 1100), 0.02)  # The fused kernel cuts so many columns into parts.
    models = [BernoulliRBM(70, n_iter=1, random_state=0, **arguments) for _ in range(2)]
    for model, table in zip(models, (X, container(X)), strict=True):
        getattr(model, call)(table)
    np.testing.assert_allclose(*map(fitted, models), atol=1e-6)
    np.testing.assert_allclose(model.transform(table), model.transform(X), rtol=1e-12)


@pytest.mark.parametrize("binarize", [None, 0.5])
def test_only_samples_of_the_rows_are_made_dense(rng, monkeypatch, binarize):
    def counting(table, index):
        heights.append(len(block := dense(table, index)))
        return block

    X, heights, dense = sparse.csr_array(grey(rng, (20_000, 30), 0.1)), [], rows_module.dense
    monkeypatch.setattr(rows_module, "dense", counting)
    BernoulliRBM(4, n_iter=1, batch_size=100, binarize=binarize).fit(X).partial_fit(X).transform(X)
    assert sum(heights) < X.shape[0]
