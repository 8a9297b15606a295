"""The engine's ordering, its limits and its failures, and what threads must not change."""

import itertools
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import zfree_fast as zf
from zfree_fast.runtime import blas
from zfree_fast.runtime.blocking import Blocking, cut
from zfree_fast.runtime.rows import slices
from zfree_fast.runtime.threads import Threads

from ..cases import METHODS
from ..saved import attributes


@given(st.integers(1, 10**6), st.integers(1, 5000), st.integers(32, 5000), st.sampled_from([4, 64]))
def test_blocks_cover_the_rows_once(n_rows, least, most, multiple):
    blocks = cut(n_rows, Blocking(least, most, multiple))
    assert [0, *(block.stop for block in blocks)] == [*(block.start for block in blocks), n_rows]
    assert all(b.start % multiple == 0 and 0 < b.stop - b.start < most + multiple for b in blocks)


def test_terms_are_added_in_order_whichever_finishes_first(rng):
    terms = rng.normal(size=(40, 50)) * 10.0 ** rng.integers(-8, 8, (40, 50))

    def part(index):
        time.sleep(0.01 * (index.start % 7 == 0))
        return 1.0, (terms[index.start].copy(),)

    with Threads(4) as engine:
        loss, (total,) = engine.sum(part, slices(40, 1))
    assert loss == 40
    np.testing.assert_array_equal(total, np.cumsum(terms, axis=0)[-1])


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_a_failure_stops_every_thread(error):
    visited, before = [], threading.active_count()

    def part(index):
        visited.append(index)
        if index.start == 3:
            raise error
        return 0.0, ()

    with pytest.raises(error), Threads(3) as engine:
        engine.sum(part, slices(1000, 1))
    assert len(visited) < 20
    assert threading.active_count() == before


@pytest.mark.parametrize("name", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_the_environment_caps_the_default(monkeypatch, name):
    monkeypatch.setattr("zfree_fast.runtime.threads._usable_cores", lambda: 6)
    monkeypatch.setattr(os, "environ", {})
    for value, expected in ("1", 1), ("3,4", 3), ("9999", 6), ("", 6), ("0", 6), ("many", 6):
        os.environ[name] = value
        assert Threads().n_threads == expected


def test_the_default_follows_joblibs_count_of_the_cores():
    """That count knows a container's quota, and a test can cap it through the environment."""
    script = "from zfree_fast.runtime.threads import Threads; assert Threads().n_threads == 1"
    environment = os.environ | {"LOKY_MAX_CPU_COUNT": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def blas_threads():
    return {library.num_threads for library in blas._libraries()}


@pytest.mark.parametrize(("n_threads", "expected"), [(1, 1), (2, 2), (9, 3)])
def test_n_threads_limits_blas_and_puts_it_back(rng, n_threads, expected):
    def statistics(X):
        seen.update(blas_threads())
        return X**2

    seen, X = set(), rng.normal(size=(50, 2))
    with threadpool_limits(3, "blas"):
        zf.ExponentialFamily(statistics, n_threads=n_threads).fit(X).energy(X)
        assert (seen, blas_threads()) == ({expected}, {3})


def test_overlapping_calls_leave_blas_as_it_was():
    with threadpool_limits(3, "blas"):
        first, second = blas.limited_blas(2), blas.limited_blas(1)
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {3}


def large_enough_to_share():
    rng, brief = np.random.default_rng(0), {"n_iter": 1, "max_iter": 2, "batch_size": 256}
    bits, reals = rng.random((1200, 530)) < 0.2, rng.laplace(size=(6000, 40))
    for kind, method in itertools.product([zf.Ising, zf.BernoulliRBM], METHODS):
        yield kind(method=method, **brief), bits
    yield zf.IsingLasso(), (rng.random((600, 30)) < 0.2) ^ (rng.random((600, 1)) < 0.4)
    for shape in (300, 40), (9000, 4):  # cut by sites, and by rows
        yield zf.Potts(tol=0.02), rng.integers(21, size=shape)
    yield zf.GaussianMRF(method="nce", max_iter=3), reals
    yield zf.GaussianRBM(20, method="sml", n_iter=1, batch_size=3000), reals
    yield zf.ProductOfExperts(method="denoising_score_matching", max_iter=3), reals
    yield zf.ExponentialFamily(np.square, max_iter=3), reals
    pairs = rng.integers(-1, 400, (5000, 3)), rng.zipf(1.3, 5000) % 500
    for arguments in {}, {"shared_negatives": False}, {"method": "softmax"}:
        yield zf.LogBilinear(batch_size=700, n_iter=2, **arguments), *pairs


@pytest.mark.parametrize("case", list(large_enough_to_share()), ids=lambda case: repr(case[0])[:50])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_seed_gives_the_same_bits_for_any_thread_count(case):
    model, X, *y = case
    method = getattr(model, "method", "pseudolikelihood")  # resampling is the same for every method
    resampled = hasattr(model, "bootstrap") and method == "pseudolikelihood"

    def results(n_threads, seed=0):
        fit = clone(model).set_params(n_threads=n_threads, random_state=seed).fit(X, *y)
        found = attributes(fit)
        found["random_state_"] = None
        found["score"] = fit.energy(X) if hasattr(fit, "denoise") else fit.score(X, *y)
        found |= {
            name: getattr(fit, name)(X) for name in ("gibbs", "predict") if hasattr(fit, name)
        }
        return found | ({"resamples": fit.bootstrap(X, 2)} if resampled else {})

    one = results(1)
    np.testing.assert_equal([results(2), results(5)], [one, one])
    with pytest.raises(AssertionError):
        np.testing.assert_equal(results(2, seed=1), one)
