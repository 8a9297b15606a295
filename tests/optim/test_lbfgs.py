"""The solver, against SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from scipy.special import expit

from zfree_fast.kernels.device import CPU
from zfree_fast.optim import vectors
from zfree_fast.optim.lbfgs import lbfgs
from zfree_fast.runtime.blocking import Blocking
from zfree_fast.runtime.threads import Threads

from ..cases import dtypes, rngs, sizes
from .checks import check_two_loops, check_vector_kernels

ROUNDING = 1e-14  # These losses are sums that cancel, with relative errors of up to 2e-15.


@pytest.fixture(params=["whole", "in pieces"])
def pieces(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(vectors, "_PIECES", Blocking(least=64, most=64, multiple=64))


def solve(function, start, l1=(), n_threads=1, lean=False):
    with Threads(n_threads) as engine:
        kernels = vectors.Vectors(len(start), engine)
        iterates = lbfgs(function, start, np.array(l1), ROUNDING, kernels, lean=lean)
        for count, iterate in enumerate(iterates):
            if iterate.residual < 1e-9 or count == 2000:
                break
    return iterate


@given(rngs, st.integers(2, 30), st.sampled_from([0, 0.01, 0.1]))
def test_penalised_logistic_regression(rng, size, l1):
    A = rng.normal(size=(60, size)) * rng.uniform(0.2, 3, size) + rng.normal(size=(60, 1))

    def smooth(x):
        margins = A @ x + 1
        return np.logaddexp(0, margins).mean() + x @ x / 200, expit(margins) @ A / 60 + x / 100

    def split(parts):  # x = positive part - negative part makes the L1 term smooth
        loss, gradient = smooth(parts[:size] - parts[size:])
        return loss + l1 * parts.sum(), np.concatenate([l1 + gradient, l1 - gradient])

    options, bounds = {"ftol": 0, "gtol": 1e-10}, [(0, None)] * (2 * size)
    peer = optimize.minimize(split, np.zeros(2 * size), jac=True, bounds=bounds, options=options)
    ours, expected = (
        solve(smooth, np.zeros(size), [l1] * size if l1 else ()),
        peer.x[:size] - peer.x[size:],
    )
    assert ours.residual < 1e-9
    assert ours.loss == pytest.approx(peer.fun, abs=1e-12)
    np.testing.assert_array_equal(ours.point == 0, expected == 0)


@given(rngs, st.integers(2, 150), st.sampled_from([0.01, 1, 100]))
def test_a_lean_run_solves_a_linear_system(pieces, rng, size, scale):
    root, target = rng.normal(size=(size, size)), rng.normal(size=size)
    A = scale * (root @ root.T / size + 0.05 * np.eye(size))
    ours = solve(lambda x: (x @ A @ x / 2 - target @ x, A @ x - target), 0 * target, lean=True)
    assert ours.residual < 1e-9
    np.testing.assert_allclose(A @ ours.point, target, atol=1e-8)


def test_rosenbrock():
    result = solve(lambda x: (optimize.rosen(x), optimize.rosen_der(x)), np.array([-1.2, 1, 0.5]))
    np.testing.assert_allclose(result.point, 1, atol=1e-7)


def test_stops_when_no_step_helps():
    kernels = vectors.Vectors(3, Threads(1))
    wrong_gradient = lbfgs(lambda x: (x @ x, -x), np.ones(3), np.empty(0), 1e-30, kernels)
    assert len(list(wrong_gradient)) == 1


@given(rngs, dtypes, sizes(200), st.sampled_from([0, 2, 70]))
def test_vector_kernels(pieces, rng, dtype, size, n_free):
    check_vector_kernels(CPU, rng, dtype, size, n_free)


@given(rngs, sizes(200), st.integers(1, 4))
def test_two_loops(pieces, rng, size, memory):
    check_two_loops(CPU, rng, size, memory)


def test_any_thread_count_gives_the_same_bits(pieces, rng):
    curvatures, best = rng.uniform(1, 50, 300), rng.normal(size=300)

    def bowl(x):
        return curvatures @ (x - best) ** 2 / 2, curvatures * (x - best)

    alone, shared = (solve(bowl, np.zeros(300), n_threads=count).point for count in (1, 3))
    np.testing.assert_array_equal(alone, shared)
    np.testing.assert_allclose(alone, best, atol=1e-9)


def test_float32_points_stay_float32():
    curvatures = np.float32([1, 30, 500])
    result = solve(lambda x: (float(curvatures @ x**2) / 2, curvatures * x), np.ones(3, np.float32))
    assert result.point.dtype == np.float32
    assert result.residual < 1e-9
