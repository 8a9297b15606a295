"""The solver, against SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from scipy.special import expit

from zfree_fast.kernels import quasi_newton
from zfree_fast.solvers.lbfgs import lbfgs

from .cases import assert_close, dtypes, rngs, sizes


def solve(function, start, l1=()):
    for count, iterate in enumerate(lbfgs(function, start, np.array(l1), 1e-15)):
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


def test_rosenbrock():
    result = solve(lambda x: (optimize.rosen(x), optimize.rosen_der(x)), np.array([-1.2, 1, 0.5]))
    np.testing.assert_allclose(result.point, 1, atol=1e-7)


def test_stops_when_no_step_helps():
    wrong_gradient = lbfgs(lambda x: (x @ x, -x), np.ones(3), np.empty(0), 1e-30)
    assert len(list(wrong_gradient)) == 1


@given(rngs, dtypes, sizes(70))
def test_vector_kernels(rng, dtype, size):
    vectors = rng.normal(size=(5, size + 2)).astype(dtype)
    (old, new, before, after, slope), exact = vectors, np.float64(vectors)
    step, out = exact[1] - exact[0], np.empty(size + 2, np.float32)
    products = quasi_newton.along_step((old, new), (before, after), slope)
    assert_close(products, [exact[4], exact[3] - exact[2], step] @ step, np.float64)
    quasi_newton.combine(0.5, new, -1.0, old, out)
    assert_close(out, step / 2, np.float32)
    scales, gradient = np.r_[exact[4, :size], 0, 0], exact[2].copy()
    ridge = quasi_newton.add_ridge(3.0, slope[:size], old, before)
    assert_close(ridge, 1.5 * ((scales * exact[0]) ** 2).sum(), dtype)
    assert_close(before, gradient + 3 * scales**2 * exact[0], dtype)


def test_float32_points_stay_float32():
    curvatures = np.float32([1, 30, 500])
    result = solve(lambda x: (float(curvatures @ x**2) / 2, curvatures * x), np.ones(3, np.float32))
    assert result.point.dtype == np.float32
    assert result.residual < 1e-9
