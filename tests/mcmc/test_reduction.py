"""Chains on the models of the rows' missing columns, against enumeration."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from zfree_fast import BernoulliRBM, CategoricalRBM, Potts
from zfree_fast.kernels.device import CPU
from zfree_fast.mcmc.settings import Settings
from zfree_fast.rbm.model import RBM

from ..cases import (
    assert_close,
    dtypes,
    model_of,
    peak_megabytes,
    random_model,
    ready,
    rngs,
    sizes,
)

every_kind = pytest.mark.parametrize("kind", ["dense", "sparse", "rbm", "potts", "categorical"])


def model_and_sizes(rng, kind, width):
    """Return an estimator, and the number of states in each of its columns."""
    if kind not in ("potts", "categorical"):
        return ready(random_model(rng, kind, width, 0.5), kind), np.full(width, 2)
    counts = np.r_[3, rng.integers(1, 4, width - 1)]
    known = {"categories": [list(range(count)) for count in counts], "random_state": 0}
    if kind == "categorical":
        arrays = (rng.normal(0, 0.5, shape) for shape in [(4, width, 3), (width, 3), 4])
        return CategoricalRBM.from_parameters(*arrays, **known), counts
    upper = rng.normal(0, 0.4, (width, width, 3, 3)) * np.tri(width, k=-1)[:, :, None, None]
    couplings, fields = upper + upper.transpose(1, 0, 3, 2), rng.normal(0, 0.5, (width, 3))
    return Potts.from_parameters(couplings, fields, **known), counts


@every_kind
@given(rng=rngs, width=sizes(70), share=st.floats(0, 1), dtype=dtypes)
def test_a_small_models_energy_is_the_wholes_less_a_constant(kind, rng, width, share, dtype):
    estimator, counts = model_and_sizes(rng, kind, width)
    model, free = model_of(estimator, CPU, dtype), rng.random(width) < share
    free[rng.integers(width)] = True
    rows = rng.integers(counts, size=(9, width)).astype(dtype)
    rows[:, ~free] = (rng.random(width) if kind == "rbm" else rows[0])[~free]
    whole, own = model.energy(rows), model.given(rows[0], free).energy(rows[:, free])
    assert_close(own - own[0], whole - whole[0], dtype, scale=1 + abs(whole).max())


@every_kind
def test_reduced_chains_agree_with_enumeration(rng, kind, monkeypatch):
    model, counts = model_and_sizes(rng, kind, 14)
    X = rng.integers(counts, size=(8, 14)).astype(float)
    X[rng.permuted(np.arange(14) < np.arange(8)[:, None], axis=1)] = np.nan
    calls = [model.energy, model.score_samples, model.impute]
    if isinstance(model, BernoulliRBM | CategoricalRBM):
        calls.append(model.transform)
    if kind in ("dense", "sparse", "rbm"):
        calls.append(lambda X: model.impute(X, "mean"))
    exact = [np.array(call(X), float) for call in calls]
    copies = np.tile(X[-1], (400, 1))
    exact_draws = np.array(model.impute(copies, "sample"), float)
    monkeypatch.setattr("zfree_fast.mcmc.missing.imputation.MOST_EXACT", 0)
    monkeypatch.setattr(Settings, "reduction_work", (0, 0))
    for call, expected in zip(calls, exact, strict=True):
        np.testing.assert_allclose(np.array(call(X), float), expected, atol=0.2)
    draws = np.array(model.impute(copies, "sample"), float)
    np.testing.assert_allclose(draws.mean(axis=0), exact_draws.mean(axis=0), atol=0.2)


@pytest.fixture
def wide(rng):
    """Return an RBM, and rows of which each lacks a few of its many columns."""
    X = 1.0 * (rng.random((5, 600)) < 0.2)
    X[rng.random(X.shape) < 0.05] = np.nan
    return ready(random_model(rng, "rbm", 600, 0.1, n_hidden=128)), X


@pytest.mark.parametrize("call", ["impute", "energy", "score_samples", "transform"])
def test_a_wide_models_chains_have_only_the_missing_columns(wide, call, monkeypatch):
    (model, X), widths, temper = wide, set(), RBM.temper
    monkeypatch.setattr(RBM, "temper", lambda *x: widths.add(x[0].width) or temper(*x))
    getattr(model, call)(X)
    # The whole model runs only to find its marginals, since it has seen no data.
    assert widths - {600} == set(np.isnan(X).sum(axis=1))


def test_neither_the_threads_nor_the_container_change_a_score(wide, monkeypatch):
    model, X = wide
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    expected = model.energy(X)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    np.testing.assert_array_equal(model.energy(sparse.csr_array(X)), expected)


def test_few_small_models_are_held_at_once(wide, monkeypatch):
    model, X = wide
    monkeypatch.setattr("zfree_fast.mcmc.missing.imputation._REDUCED_WEIGHTS", 1 << 14)
    assert peak_megabytes(lambda: model.impute(np.tile(X, (20, 1)), "sample")) < 6
