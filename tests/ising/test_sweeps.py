"""The three kernels of Gibbs sweeps, the choice among them, and the energies of bits."""

import re
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy import sparse

from zfree_fast.ising.model import from_matrix
from zfree_fast.kernels.device import CPU
from zfree_fast.kernels.ising import kept_fields
from zfree_fast.kernels.maths.philox import logit, uniforms_at
from zfree_fast.kernels.maths.simd import LANES, load, store

from ..cases import assert_close, densities, dtypes, keys, parameters, random_ising, rngs, sizes
from ..reference import chains
from ..reference import models as reference

KERNELS = "_in_panels", "_in_vectors", "_by_flips"
each_container = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])


def fast(slow, container, dtype=np.float64):
    couplings, fields = parameters(slow, dtype)
    return from_matrix(container(couplings), fields)


@njit
def thresholds(key, places, out):
    steps, rows = load(places, (0, 0), LANES), load(places, (1, 0), LANES)
    store(out, 0, logit(uniforms_at(key, steps, rows, load(places, (2, 0), LANES), out)))


@given(rngs, keys)
def test_thresholds_come_from_the_shared_stream(rng, key):
    places, out = rng.integers([[1 << 40], [1000], [1000]], size=(3, LANES)), np.empty(LANES)
    thresholds(key, places.astype(np.uint64), out)
    draws = np.ravel([chains.uniforms(key, int(step), [row], [at]) for step, row, at in places.T])
    assert_close(out, np.log(draws / (1 - draws)), np.float64)


def test_thresholds_are_vectorised():
    thresholds(0, np.zeros((3, LANES), np.uint64), np.empty(LANES))
    code = thresholds.inspect_llvm(thresholds.signatures[0])
    assert re.search(rf"mul [a-z ]*<{LANES} x i64>", code)
    assert re.search(rf"fdiv [a-z ]*<{LANES} x double>", code)


@each_container
@pytest.mark.parametrize("kernel", KERNELS)
@given(rng=rngs, n_chains=sizes(70), width=sizes(270), density=densities, key=keys)
def test_each_kernel_matches_reference(kernel, container, rng, n_chains, width, density, key):
    slow, X = random_ising(rng, width, 0.5, density=density), rng.random((n_chains, width)) < 0.4
    actual = getattr(fast(slow, container), kernel)(X, key, range(3), 128)
    np.testing.assert_array_equal(actual, chains.ising_gibbs(slow, X, key, 3, 128))


@each_container
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("width", [1, 3, 10, 70])
def test_long_runs_match_reference(rng, kernel, container, width):
    slow, X = random_ising(rng, width, 0.5, np.float32, 0.5), rng.random((3, width)) < 0.4
    expected = chains.ising_gibbs(slow, X, 5, 150, 0)
    for dtype in np.float32, np.float64:
        actual = getattr(fast(slow, container, dtype), kernel)(X, 5, range(150), 0)
        np.testing.assert_array_equal(actual, expected)


def kept_after(model, X, bounds):
    states = CPU.pad(X, model.dtype)
    kept = kept_fields.Kept(states, CPU.zeros_like(states), bounds[0])
    for steps in pairwise(bounds):
        model._sweep_kept(kept, 5, steps, 0)
    return kept.states[:, : model.width], kept.fields[:, : model.width]


@each_container
@given(rng=rngs, width=sizes(70), cuts=st.lists(st.integers(7, 200), max_size=4))
def test_no_cut_of_the_steps_changes_a_kept_field(container, rng, width, cuts):
    model = fast(random_ising(rng, width, 0.5, np.float32), container, np.float32)
    X = rng.random((3, width)) < 0.5
    in_parts = kept_after(model, X, [7, *sorted(cuts), 200])
    np.testing.assert_array_equal(in_parts, kept_after(model, X, [7, 200]))


@each_container
def test_kept_fields_do_not_drift(rng, container):
    slow = random_ising(rng, 30, 0.5, np.float32)
    model, n_steps = fast(slow, container, np.float32), 4000 * kept_fields.REFRESH
    states, fields = kept_after(model, np.zeros((1, 30), bool), [0, n_steps])
    np.testing.assert_allclose(fields, states @ slow.couplings + slow.fields, rtol=0, atol=2e-5)


@each_container
@pytest.mark.parametrize("n_chains", [1, 8, 64])
def test_a_huge_coupling_spoils_no_field(rng, container, n_chains):
    slow, X = random_ising(rng, 100, 0.3, density=0.1), np.ones((n_chains, 100), bool)
    slow.couplings[range(99), range(1, 100)] = slow.couplings[range(1, 100), range(99)] = -1e20
    actual = fast(slow, container).gibbs(X, 5, 20, 0)
    np.testing.assert_array_equal(actual, chains.ising_gibbs(slow, X, 5, 20, 0))


@pytest.mark.parametrize(("scale", "kernel"), [(0.1, "_in_panels"), (3, "_by_flips")])
def test_many_chains_follow_their_flips_once_they_are_cold(rng, monkeypatch, scale, kernel):
    couplings = random_ising(rng, 300, scale).couplings
    slow, X = reference.Ising(couplings, -couplings.sum(axis=1) / 2), rng.random((64, 300)) < 0.5
    model, runs = fast(slow, np.asarray), []
    sweeps = getattr(model, kernel)
    monkeypatch.setattr(model, kernel, lambda *given: runs.append(given[2]) or sweeps(*given))
    np.testing.assert_array_equal(model.gibbs(X, 5, 40, 0), chains.ising_gibbs(slow, X, 5, 40, 0))
    assert runs[-1].stop == 40


@each_container
@given(rng=rngs, n_rows=sizes(300), width=sizes(140), dtype=dtypes, density=densities)
def test_bits_and_floats_get_the_same_energies(container, rng, n_rows, width, dtype, density):
    slow, X = random_ising(rng, width, 1, dtype), rng.random((n_rows, width)) < density
    model = fast(slow, container, dtype)
    assert_close(model.energy(X), -slow.log_p(1.0 * X), dtype, scale=width)
    np.testing.assert_array_equal(model.energy(X), model.energy(1.0 * X))
    np.testing.assert_array_equal(model.energy(X[:2]), model.energy(X)[:2])
