"""Time and peak memory for one pass of each estimator, at a usual size and ten times that."""

import statistics
import tracemalloc
from functools import partial

import numpy as np
import pytest

import zfree_fast as zf

from .conftest import affordable, seconds
from .tables import bits


def few_bits(rng, n_rows):
    return [np.ascontiguousarray(bits(rng, n_rows)[0][:, :40])]


def reals(rng, n_rows):
    return [rng.laplace(size=(n_rows, 32)) @ (np.eye(32) + np.eye(32, k=1) / 2)]


def codes(rng, n_rows):
    return [rng.integers(21, size=(n_rows, 75), dtype=np.uint8)]


def words(rng, n_rows):
    tokens = zf.AliasSampler(1 / np.arange(1, 20_001)).sample((n_rows, 4), rng)
    return tokens[:, 1:], tokens[:, 0]


ONCE = {"max_iter": 1, "solver": "lbfgs"}
CASES = {
    "`Ising`, 100 columns": (zf.Ising(method="pseudolikelihood", l2=1, **ONCE), bits, 200_000),
    "`IsingLasso`, 40 columns, whole paths": (zf.IsingLasso(), few_bits, 3000),
    "`BernoulliRBM`, 100 x 256": (zf.BernoulliRBM(n_iter=1), bits, 50_000),
    "`CategoricalRBM`, 75 columns of 21 states x 64": (
        zf.CategoricalRBM(64, method="cd", n_iter=1),
        codes,
        50_000,
    ),
    "`Potts`, 75 columns of 21 states": (
        zf.Potts(method="pseudolikelihood", l2=30, max_iter=1),
        codes,
        10_000,
    ),
    "`GaussianMRF`, 32 columns": (zf.GaussianMRF(), reals, 100_000),
    "`GaussianRBM`, 32 x 16": (zf.GaussianRBM(method="score_matching", **ONCE), reals, 100_000),
    "`ProductOfExperts`, 32 x 64": (
        zf.ProductOfExperts(64, method="score_matching", **ONCE),
        reals,
        100_000,
    ),
    "`ExponentialFamily`, 32 statistics": (zf.ExponentialFamily(np.abs, max_iter=1), reals, 10_000),
    "`LogBilinear`, 20,000 words": (zf.LogBilinear(n_iter=1, early_stopping=False), words, 200_000),
}


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.row("{name}")
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CASES, ids=lambda name: name.split("`")[1])
def test_ten_times_the_rows(benchmark, info, name):
    model, make, n_rows = CASES[name]
    data, times = make(np.random.default_rng(0), 10 * n_rows), []
    small = partial(model.set_params(random_state=0).fit, *(each[:n_rows] for each in data))
    large = partial(model.fit, *data)
    small()
    rounds = affordable(10 * seconds(small), 5)
    benchmark.pedantic(large, setup=lambda: times.extend(map(seconds, [small] * 3)), rounds=rounds)
    assert model.n_iter_ >= 1
    peaks = peak_bytes(small), peak_bytes(large)
    info.update(rows=n_rows, small_median=statistics.median(times), peaks=peaks)
