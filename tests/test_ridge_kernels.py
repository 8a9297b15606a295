"""The continuous models' kernels, coordinates and linear solves, against slow references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from zfree_fast.kernels import normal as draws
from zfree_fast.kernels.devices import CPU
from zfree_fast.models.experts import EXPERTS, ExpertsFamily
from zfree_fast.models.gaussian import GaussianFamily
from zfree_fast.models.gaussian_rbm import GaussianRBMFamily
from zfree_fast.models.graphs import CompleteGraph, Graph
from zfree_fast.models.linear import LinearFamily
from zfree_fast.models.ridges import HIDDEN_UNIT, Ridge, RidgeModel
from zfree_fast.objectives.score_matching import paired_normals
from zfree_fast.solvers import precision_matrix

from .cases import assert_close, dtypes, keys, normal, rngs, sizes
from .reference import ridges as reference

ridges = st.sampled_from([HIDDEN_UNIT, *(expert.ridge for expert in EXPERTS.values())])
shapes = st.tuples(sizes(150), sizes(70), sizes(140))  # rows, features and ridges


def problem(rng, ridge, shape, dtype, device, scale=1.0):
    """Return a fast model, its slow twin and some rows."""
    n_rows, width, count = shape
    arrays = (
        normal(rng, scale / width**0.5, (count, width), dtype),
        normal(rng, scale, count, dtype),
        normal(rng, 1, width, dtype),
        rng.integers(1, 9, width) / 4,
    )
    model = RidgeModel(Ridge(*ridge), tuple(map(device.put, arrays)), dtype, device)
    return model, reference.Ridges(*ridge, arrays), normal(rng, 1, (n_rows, width), dtype)


def check_losses(rng, ridge, shape, dtype, scale, device=CPU):
    model, slow, X = problem(rng, ridge, shape, dtype, device, scale)
    weights, get = rng.random(len(X)), device.get
    rows, shares, size = device.put(X), device.put(weights), (1 + scale) ** 2 * sum(shape[1:])
    assert_close(get(model.energy(rows)), slow.energy(X), dtype, size)
    for ours, theirs in zip(model.derivatives(rows), slow.derivatives(X), strict=True):
        assert_close(get(ours), theirs, dtype, size)
    loss, by_score = model.score_matching_sums(rows, shares)
    assert_close(loss, weights @ slow.hyvarinen(X), dtype, size * len(X))
    by_energy = model.energy_gradient(rows, shares)
    for function, gradients in ("hyvarinen", by_score), ("energy", by_energy):
        for which, gradient in enumerate(map(get, gradients)):
            way = rng.standard_normal(slow.parameters[which].shape)
            slopes = slow.slope(getattr(reference.Ridges, function), X, which, way)
            bound = size + abs(gradient * way).sum()
            assert_close((gradient * way).sum(), weights @ slopes, dtype, bound)


@given(rng=rngs, ridge=ridges, shape=shapes, dtype=dtypes, scale=st.sampled_from([0.1, 1, 30]))
def test_losses_and_gradients(rng, ridge, shape, dtype, scale):
    check_losses(rng, ridge, shape, dtype, scale)


@given(rng=rngs, ridge=ridges)
def test_the_references_derivatives_are_the_energys(rng, ridge):
    _, slow, X = problem(rng, ridge, (5, 3, 4), np.float64, CPU)
    moved = [X + 1e-30j * step for step in np.eye(3)]
    scores, laplacians = slow.derivatives(X)
    assert_close(-np.transpose([slow.energy(x).imag for x in moved]) / 1e-30, scores, np.float64)
    bends = sum(slow.derivatives(x)[0][:, i].imag for i, x in enumerate(moved)) / 1e-30
    assert_close(bends, laplacians, np.float64)


def check_chains(rng, shape, key, hops, device=CPU):
    model, slow, X = problem(rng, HIDDEN_UNIT, shape, np.float64, device)
    ours = device.get(model.gibbs(device.put(X), key, 2, 128, hops))
    np.testing.assert_allclose(ours, reference.gibbs(slow, X, key, 2, 128, hops), atol=1e-5)


@given(rng=rngs, shape=st.tuples(sizes(70), sizes(20), sizes(20)), key=keys, hops=st.booleans())
def test_chains(rng, shape, key, hops):
    check_chains(rng, shape, key, hops)


@given(key=keys, start=st.integers(0, 500), count=st.integers(1, 200))
def test_a_stream_of_normals_can_start_anywhere(key, start, count):
    whole = [reference.normals(key, k, np.arange(1), np.arange(64))[0] for k in range(11)]
    assert_close(draws.stream(key, start, start + count), np.ravel(whole)[start:][:count], float)
    pairs = paired_normals(key, slice(0, 700), 3)
    np.testing.assert_array_equal(pairs[::2], -pairs[1::2])
    part = slice(start, start + count)
    np.testing.assert_array_equal(paired_normals(key, part, 3), pairs[part])


def test_the_stream_is_standard_normal():
    assert stats.kstest(draws.stream(0, 0, 200_000), "norm").pvalue > 0.01


@pytest.mark.parametrize(
    ("family", "size"),
    [
        (GaussianRBMFamily(2, 3, 0.5, CPU), 14),
        *((ExpertsFamily(expert, 4, 3, CPU), 12) for expert in EXPERTS.values()),
        (GaussianFamily(CompleteGraph(3, CPU), 0.5), 9),
        (GaussianFamily(Graph(3, np.array([[0, 2]]), CPU), 0.5), 7),
        (LinearFamily(np.array([0.5, 1, 2]), 0.5, CPU), 3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_family_pulls_gradients_back(rng, family, size):
    X, weights, point = rng.standard_normal((9, 3)), rng.random(9), rng.normal(0, 0.5, size)

    def total(at):
        return weights @ family.model(at, np.float64).energy(X)

    expected = [(total(point + step) - total(point - step)) / 2e-6 for step in 1e-6 * np.eye(size)]
    gradients = family.model(point, np.float64).energy_gradient(X, weights)
    np.testing.assert_allclose(family.pull_back(gradients), expected, atol=1e-6)


@given(
    rng=rngs,
    width=st.integers(1, 12),
    l2=st.sampled_from([0, 0.01, 5]),
    solver=st.sampled_from(["all pairs", "direct", "iterative"]),
)
def test_the_precision_is_stationary(rng, width, l2, solver):
    X = rng.standard_normal((40, width)) + rng.standard_normal((40, 1))
    covariance, free = X.T @ X / 40, np.ones((width, width), bool)
    if solver == "all pairs":
        precision = precision_matrix.on_all_pairs(covariance, l2)
    else:
        upper = np.triu(rng.random(free.shape) < 0.5, 1)
        free = upper | upper.T | np.eye(width, dtype=bool)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(precision_matrix, "_MOST_DIRECT", 100 * (solver == "direct"))
            precision = precision_matrix.on_graph(covariance, l2, Graph(width, np.argwhere(upper)))
    product, off_diagonal = covariance @ precision, precision - np.diag(precision.diagonal())
    slopes = product + product.T - 2 * np.eye(width) + l2 * off_diagonal
    np.testing.assert_allclose(np.where(free, slopes, precision), 0, atol=1e-8)
