"""The continuous models' kernels, coordinates and linear solves, against slow references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from zfree_fast import ProductOfExperts
from zfree_fast.continuous.experts import picard
from zfree_fast.continuous.experts.model import EXPERTS, Experts, ExpertsFamily
from zfree_fast.continuous.exponential_family.model import LinearFamily
from zfree_fast.continuous.gaussian import newton, score_matching
from zfree_fast.continuous.gaussian.model import GaussianFamily
from zfree_fast.continuous.gaussian_rbm.model import GaussianRBMFamily
from zfree_fast.ising.graphs import CompleteGraph, Graph
from zfree_fast.kernels.continuous.unmixing import add_source_sums, fixed_point, precondition
from zfree_fast.kernels.device import CPU
from zfree_fast.kernels.maths import normal as draws
from zfree_fast.objectives.likelihood import ExactLikelihood
from zfree_fast.objectives.score_matching import paired_normals
from zfree_fast.runtime.rows import Rows

from ..cases import assert_close, dtypes, keys, rngs, sizes
from ..reference import projections as reference
from .cases import SOURCES
from .checks import check_chains, check_losses, potentials, projection_problem

shapes = st.tuples(sizes(150), sizes(70), sizes(140))  # rows, features and projections


@given(
    rng=rngs, potential=potentials, shape=shapes, dtype=dtypes, scale=st.sampled_from([0.1, 1, 30])
)
def test_losses_and_gradients(rng, potential, shape, dtype, scale):
    check_losses(rng, potential, shape, dtype, scale)


@given(rng=rngs, potential=potentials)
def test_the_references_derivatives_are_the_energys(rng, potential):
    _, slow, X = projection_problem(rng, potential, (5, 3, 4), np.float64, CPU)
    moved = [X + 1e-30j * step for step in np.eye(3)]
    scores, laplacians = slow.derivatives(X)
    assert_close(-np.transpose([slow.energy(x).imag for x in moved]) / 1e-30, scores, np.float64)
    bends = sum(slow.derivatives(x)[0][:, i].imag for i, x in enumerate(moved)) / 1e-30
    assert_close(bends, laplacians, np.float64)


@given(rng=rngs, n_rows=sizes(1200), width=st.integers(1, 9), dtype=dtypes)
def test_a_square_models_sums(rng, n_rows, width, dtype):
    rows = Rows(rng.normal(size=(n_rows, width)), rng.random(n_rows) + 0.1)
    weights, gains = rng.normal(size=(width, width)).astype(dtype), rng.normal(size=width)
    kinds, (columns, shares) = rng.integers(4, size=width), picard.padded_columns(rows, dtype)
    pulls, bends = np.ones((2, width, width))
    value = add_source_sums(kinds, gains, weights @ columns, columns, shares, pulls, bends)
    slow = reference.Projections(kinds, gains, (weights, 0))
    expected = slow.source_sums(rows.table, rows.weights / rows.total_weight)
    for found, each in zip((value + 1, pulls, bends), expected, strict=True):
        assert_close(found, each + 1, dtype)


@given(rng=rngs, n_rows=st.integers(200, 1200), width=st.integers(1, 16))
def test_a_step_of_fastica(rng, n_rows, width):
    X, counts = rng.lognormal(size=(n_rows, width)) - 1.6, rng.random(n_rows) + 0.1
    columns, shares = picard.padded_columns(Rows(X, counts), np.float32)
    before = np.linalg.qr(rng.normal(size=(width, width)))[0].copy()
    weights, covariance = before.copy(), columns * shares @ columns.T
    cosine = fixed_point(weights, 1.13, columns, shares, covariance)
    expected, least_gain = reference.fastica_step(before, 1.13, X, counts / counts.sum())
    np.testing.assert_allclose(weights, expected, atol=1e-5 / least_gain)
    np.testing.assert_allclose(weights @ weights.T, np.eye(width), atol=1e-11)
    assert cosine == pytest.approx(abs(np.vecdot(before, weights)).min())


def test_a_step_of_fastica_declines_a_column_of_zeros(rng):
    columns, shares = picard.padded_columns(Rows(rng.normal(size=(99, 3)) * [1, 1, 0]), np.float32)
    weights = np.eye(3)
    assert np.isnan(fixed_point(weights, 1.13, columns, shares, columns * shares @ columns.T))
    np.testing.assert_array_equal(weights, np.eye(3))


@given(rng=rngs, width=st.integers(1, 9))
def test_picards_preconditioner(rng, width):
    weights, bends, gradient = rng.normal([[[0]], [[1]], [[0]]], 1, (3, width, width))
    vector = gradient.astype(np.float32).ravel()
    precondition(weights, bends, 0.1, vector, np.empty_like(weights))
    assert_close(vector, reference.picard_step(weights, bends, 0.1, gradient).ravel(), np.float32)


@pytest.mark.parametrize(
    "arguments", [{}, {"l2": 50.0}, {"tol": 1e-8}, {"expert": "laplace"}, {"expert": "student"}]
)
def test_picards_preconditioner_reaches_the_same_fit_sooner(arguments, monkeypatch):
    rng = np.random.default_rng(0)
    names = ["laplace", "lognormal"] if "expert" in arguments else SOURCES
    sources = np.column_stack([SOURCES[name](rng, 2000) for name in names])
    X, counts = sources @ rng.normal(size=(len(names),) * 2), rng.integers(3, size=2000)
    quick = ProductOfExperts(random_state=0, **arguments).fit(X, sample_weight=counts)
    monkeypatch.setattr(picard, "suits", lambda rows, job: False)
    plain = ProductOfExperts(random_state=0, **arguments).fit(X, sample_weight=counts)
    assert quick.loss_curve_[-1] == pytest.approx(plain.loss_curve_[-1], abs=1e-5)
    assert quick.score(X) == pytest.approx(plain.score(X), abs=1e-3)
    assert quick.n_iter_ < plain.n_iter_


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
        (GaussianRBMFamily(2, 3, 0.5, CPU, by_scale=True), 14),
        (ExpertsFamily(EXPERTS, 3, CPU), 12),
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
        precision = score_matching.on_all_pairs(covariance, l2)
    else:
        upper = np.triu(rng.random(free.shape) < 0.5, 1)
        free = upper | upper.T | np.eye(width, dtype=bool)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(score_matching, "_MOST_DIRECT", 100 * (solver == "direct"))
            precision = score_matching.on_graph(covariance, l2, Graph(width, np.argwhere(upper)))
    product, off_diagonal = covariance @ precision, precision - np.diag(precision.diagonal())
    slopes = product + product.T - 2 * np.eye(width) + l2 * off_diagonal
    np.testing.assert_allclose(np.where(free, slopes, precision), 0, atol=1e-8)


@given(
    rng=rngs,
    shape=st.tuples(st.integers(2, 12), st.sampled_from([3, 40])),
    l2=st.sampled_from([0, 0.001, 5]),
    density=st.sampled_from([0.2, 0.6, 1]),
    solver=st.sampled_from(
        [{}, {"_MOST_FACTORED": 0}, {"_MOST_FACTORED": 0, "_SPARSE": 2}, {"_STIFF": 0}]
    ),
)
def test_the_likeliest_precision_is_stationary(rng, shape, l2, density, solver):
    width, n_rows = shape[0], shape[1] if l2 else 40
    X = rng.standard_normal((n_rows, width)) + rng.standard_normal((n_rows, 1))
    covariance, upper = np.corrcoef(X.T), np.triu(rng.random((width, width)) < density, 1)
    guess = np.eye(width) + rng.random(width) * rng.integers(2)  # which may be indefinite
    with pytest.MonkeyPatch.context() as patch:
        for name, value in solver.items():
            patch.setattr(newton, name, value)
        precision, _ = newton.maximise(covariance, l2, np.argwhere(upper), guess, 1e9)
    slopes = covariance - np.linalg.inv(precision) + l2 * precision * (1 - np.eye(width))
    free = upper | upper.T | np.eye(width, dtype=bool)
    np.testing.assert_allclose(np.where(free, slopes, precision), 0, atol=1e-6)
    assert np.linalg.eigvalsh(precision)[0] > 0


@given(rng=rngs, width=st.integers(1, 9), n_rows=sizes(150))
def test_a_square_products_likelihood_and_its_gradient(rng, width, n_rows):
    names = rng.choice(["logistic", "student", "flat"], width)
    family, X = ExpertsFamily(names, width, CPU), rng.standard_normal((n_rows, width))
    point = (np.eye(width) + rng.normal(0, 0.1, (width, width))).ravel()
    weights, step = rng.random(n_rows), 1e-6 * rng.standard_normal(width**2)

    def sums(at):
        return ExactLikelihood().block_sums(family.model(at, np.float64), X, weights)

    def slow(at):
        matrix, rates = at.reshape(width, width), Experts(names).inverse_scales
        kinds, gains = np.array([EXPERTS[name][:2] for name in names]).T
        parameters = rates[:, None] * matrix, *np.zeros((3, width))
        energies = reference.Projections(kinds.astype(int), gains, parameters).energy(X)
        return weights @ (energies - np.linalg.slogdet(parameters[0])[1])

    loss, gradients = sums(point)
    assert loss == pytest.approx(slow(point))
    rise = (slow(point + step) - slow(point - step)) / 2
    assert family.pull_back(gradients) @ step == pytest.approx(rise, rel=1e-5, abs=1e-11)
