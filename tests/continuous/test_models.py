"""What is particular to `GaussianMRF`, `GaussianRBM` and `ProductOfExperts`."""

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import expit

from examples import ica_papers
from zfree_fast import GaussianMRF, GaussianRBM, ProductOfExperts

from .. import datasets
from .cases import DENOISING, METHODS, plane

CHAIN = sparse.diags_array([-0.9, 2, -0.9], offsets=[-1, 0, 1], shape=(5, 5)).toarray()


@pytest.fixture
def normal(rng):
    return rng.multivariate_normal(np.arange(5), np.linalg.inv(CHAIN), 20_000)


def test_score_matching_is_maximum_likelihood_for_a_gaussian(normal):
    X = normal * [1e-3, 1, 1e4, 1, 7]
    model, covariance = GaussianMRF().fit(X), np.cov(X.T, ddof=0)
    np.testing.assert_allclose(model.precision_, np.linalg.inv(covariance), rtol=1e-9)
    np.testing.assert_allclose(model.location_, X.mean(axis=0), rtol=1e-9)


@pytest.mark.parametrize("noise_std", [0.7, np.arange(1, 6) / 4], ids=["one", "each"])
def test_denoising_fits_the_smoothed_gaussian(normal, noise_std):
    model = GaussianMRF(method=DENOISING, noise_std=noise_std).fit(normal)
    smoothed = np.cov(normal.T, ddof=0) + noise_std**2 * np.eye(5)
    np.testing.assert_allclose(model.precision_, np.linalg.inv(smoothed), rtol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_a_graph_fixes_the_zeros(normal, method):
    model = GaussianMRF(method=method, graph=sparse.eye_array(5, k=1), random_state=0).fit(normal)
    np.testing.assert_array_equal(model.precision_ != 0, CHAIN != 0)
    np.testing.assert_allclose(model.precision_, CHAIN, atol=0.08)


def test_the_penalty_spares_the_diagonal(normal):
    precision = GaussianMRF(l2=1e12).fit(normal).precision_
    np.testing.assert_allclose(precision, np.diag(1 / normal.var(axis=0)), atol=1e-6)


def test_an_indefinite_precision_is_reported(rng):
    X, ring = np.random.default_rng(4).standard_normal((4, 6)), np.roll(np.eye(6), 1, axis=1)
    with pytest.warns(UserWarning, match="not positive definite"):
        model = GaussianMRF(graph=ring + ring.T, method="score_matching").fit(X)
    assert np.linalg.eigvalsh(model.precision_)[0] < 0
    for call in model.sample, model.log_partition, lambda: model.score(X):
        with pytest.raises(ValueError, match=r"not positive definite.*method='auto'"):
            call()
    with pytest.raises(ValueError, match="4 rows and 6 columns"):
        GaussianMRF(method="likelihood").fit(X)
    for _ in range(20):
        with pytest.raises(ValueError, match="do not determine"):
            model.fit(rng.standard_normal((3, 6)))


def blobs():
    """Return an RBM with four modes, five of its standard deviations apart."""
    scale, turn = np.array([0.5, 20]), np.array([[0.8, 0.6], [-0.6, 0.8]])
    weights, visible = 5 * turn / scale, np.array([3, -100])
    hidden = [0.3, -0.4] - weights @ visible - 12.5
    return GaussianRBM.from_parameters(weights, visible, hidden, scale, random_state=0)


@pytest.mark.parametrize("method", [*METHODS, "cd", "sml"])
def test_four_blobs(method):
    X = blobs().sample(8000)
    (grid, area), model = plane(X, 6, 301), GaussianRBM(8, method=method, random_state=0).fit(X)
    true, fitted = blobs().score_samples(grid), model.score_samples(grid)
    assert np.exp(fitted).sum() * area == pytest.approx(1, abs=1e-3)
    assert np.exp(true) @ (true - fitted) * area <= 0.06


def test_an_rbms_calls_follow_its_formula():
    model = blobs()
    X = model.sample(20_000)
    fields = X @ model.components_.T + model.intercept_hidden_
    squares = (((X - model.intercept_visible_) / model.scale_) ** 2).sum(axis=1)
    np.testing.assert_allclose(model.energy(X), squares / 2 - np.logaddexp(0, fields).sum(axis=1))
    np.testing.assert_allclose(model.transform(X), expit(fields), atol=1e-12)
    moved = model.gibbs(X, 5)
    assert min(stats.ks_2samp(moved, X).pvalue) > 0.01
    assert (moved != X).all()
    with pytest.raises(ValueError, match="scale must be above 0"):
        GaussianRBM.from_parameters([[1.0]], [0.0], [0.0], 0)
    with pytest.raises(ValueError, match="intercept_hidden has shape"):
        GaussianRBM.from_parameters([[1.0]], [0.0], [0.0, 1.0])


def test_a_large_rbm_is_annealed(rng):
    weights = rng.normal(0, 0.4, (30, 2))
    model = GaussianRBM.from_parameters(weights, [0, 0], rng.normal(size=30), random_state=0)
    draws, result = model.sample(4000), model.log_partition()
    grid, area = plane(draws, 8, 201)
    masses = np.exp(model.score_samples(grid)) * area
    assert (result.method, result.stderr < 0.05) == ("ais", True)
    assert np.log(masses.sum()) == pytest.approx(0, abs=4 * result.stderr)
    np.testing.assert_allclose(draws.mean(axis=0), masses @ grid / masses.sum(), atol=0.2)


def test_an_estimate_is_kept_for_its_settings(rng):
    model = GaussianRBM.from_parameters(rng.normal(0, 0.4, (30, 2)), [0, 0], np.zeros(30))
    X, other = rng.standard_normal((2, 9, 2))
    first = model.log_partition(X, n_temperatures=100)
    assert model.log_partition(X, n_temperatures=100) == model.log_partition() == first
    assert model.log_partition(other, n_temperatures=100) != first


def test_modes_with_the_wrong_shares_are_reported(rng):
    X = rng.standard_normal((2000, 1)) + 12 * (rng.random((2000, 1)) < 0.8)
    model = GaussianRBM(4, method="score_matching", l2=0, random_state=0).fit(X)
    with pytest.warns(UserWarning, match="miss the training marginals.*method='auto'"):
        model.sample()


@pytest.mark.parametrize(("_paper", "settings", "n_rows", "published"), ica_papers.EXPERIMENTS)
def test_published_ica_experiments(_paper, settings, n_rows, published):
    found = ica_papers.median_log_errors(settings, n_rows, 15 if n_rows > 1000 else 60)
    assert found[0] < published[0] + 0.3


@pytest.mark.parametrize("method", METHODS)
def test_wine(method):
    train, test = datasets.train_test("wine")
    model = ProductOfExperts(11, method=method, random_state=0).fit(train)
    assert model.score(test) > GaussianMRF().fit(train).score(test) + 0.3


def test_experts_give_sources_and_refuse_what_cannot_work(normal):
    model = ProductOfExperts(7, tol=0.01, random_state=0).fit(normal[:999])
    sources = (normal - model.location_) @ model.components_.T
    np.testing.assert_allclose(model.transform(normal), sources, atol=1e-12)
    with pytest.raises(ValueError, match=r"cannot be normalised in 5.*at least 5"):
        ProductOfExperts(4).fit(normal)
    with pytest.raises(ValueError, match=r"second derivative.*method='nce'"):
        ProductOfExperts(expert="laplace", method="score_matching").fit(normal)
    model.components_[:, 0] = 0
    with pytest.raises(ValueError, match="do not span"):
        model.sample()


def test_only_more_than_two_rows_can_look_binary():
    assert GaussianMRF().fit([[0.3], [1.7]]).location_ == pytest.approx(1)  # a warning would raise
    with pytest.warns(UserWarning, match="only two values"):
        GaussianMRF().fit([[0.3], [1.7], [0.3]])
