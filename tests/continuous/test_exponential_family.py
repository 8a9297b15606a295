"""A user's own statistics."""

import numpy as np
import pytest
from scipy import stats
from sklearn.base import clone

from zfree_fast import ExponentialFamily, GaussianMRF, Ising

from .cases import DENOISING, METHODS, jacobian, laplacian, quadratic, statistics


@pytest.fixture
def X(rng):
    return rng.multivariate_normal([1, -2], [[1, 0.6], [0.6, 2]], 5000)


@pytest.mark.parametrize(
    ("arguments", "tolerance"),
    [
        ({"method": "score_matching"}, 1e-9),
        ({"method": DENOISING, "noise_std": 0.5}, 0.1),
        ({"method": DENOISING, "noise_std": 0.5, "laplacian": None}, 0.15),
        ({"method": "nce"}, 0.1),
    ],
    ids=str,
)
def test_a_gaussian_written_by_hand(X, arguments, tolerance):
    model, rows = quadratic(**arguments).fit(X), X[:20]
    method = DENOISING if "noise_std" in arguments else "score_matching"
    known = GaussianMRF(method=method, noise_std=model.noise_std).fit(X)
    for call in "grad_log_density", "denoise", *["hyvarinen_score"] * bool(model.laplacian):
        np.testing.assert_allclose(
            *(getattr(m, call)(rows) for m in (model, known)), atol=tolerance
        )
    assert np.std(model.energy(rows) - known.energy(rows)) < tolerance
    if model.method == "nce":
        log_p = -model.energy(rows) - model.nce_log_partition_
        np.testing.assert_allclose(log_p, known.score_samples(rows), atol=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_score_is_the_negated_loss_and_ranks_models(X, method):
    model = quadratic(method=method, tol=1e-7).fit(X)
    assert model.score(X) == pytest.approx(-model.loss_curve_[-1], rel=1e-5)
    assert model.score(X) > quadratic(method=method, l2=1e4).fit(X).score(X)
    assert not hasattr(model, "sample")


def test_weights_count_rows(rng, X):
    counts, model = rng.integers(3, size=len(X)), quadratic(method="score_matching", l2=50)
    weighted = clone(model).fit(X, sample_weight=counts)
    np.testing.assert_allclose(weighted.coef_, model.fit(X.repeat(counts, axis=0)).coef_)


def test_noise_outside_the_support_is_left_out(rng):
    X = rng.gamma(3, 0.5, (30_000, 1))
    model = ExponentialFamily(lambda X: np.hstack([np.log(X), X]), random_state=0).fit(X)
    np.testing.assert_allclose(model.coef_, [2, -2], atol=0.08)
    assert model.nce_log_partition_ == pytest.approx(np.log(2 / 8), abs=0.08)
    assert model.energy([[-1.0]]) == np.inf
    with pytest.raises(ValueError, match=r"statistic 0 at \[-1\.0\].*support"):
        model.fit([[1.0], [2.0], [-1.0]])


def test_discrete_data_take_a_noise(rng, bits):
    class Geometric:
        def sample(self, n_samples, random_state):
            return stats.geom(0.2, -1).rvs((n_samples, 1), random_state)

        def log_likelihood(self, X):
            return stats.geom.logpmf(X[:, 0], 0.2, -1)

    counts = rng.geometric(0.3, (20_000, 1)).astype(np.uint8) - 1
    model = ExponentialFamily(lambda X: X * 100, noise=Geometric(), random_state=0).fit(counts)
    assert 100 * model.coef_ == pytest.approx([np.log(0.7)], abs=0.01)
    model = ExponentialFamily(lambda X: X, noise=Ising().fit(bits), random_state=0).fit(bits)
    assert model.coef_.shape == (6,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"jacobian": lambda X: -jacobian(X)}, "jacobian disagrees.*statistic 0 by feature 0"),
        ({"laplacian": lambda X: laplacian(X) / 2}, "laplacian disagrees.*statistic 2"),
        ({"jacobian": lambda X: jacobian(X).mT}, r"jacobian must return shape \(\d+, 5, 2\)"),
        ({"jacobian": None}, r"Pass jacobian=.* shape \(n_samples, \d"),
        ({"laplacian": None}, "Pass laplacian="),
        ({"statistics": lambda X: X.sum(axis=1)}, "statistics must return shape"),
        ({"statistics": "square"}, "statistics must be a function"),
    ],
)
def test_wrong_functions_are_named(X, arguments, message):
    with pytest.raises(ValueError, match=message):
        quadratic(method="score_matching").set_params(**arguments).fit(X)


def test_redundant_statistics_get_a_warning(X):
    def padded(X):
        return np.column_stack([statistics(X), np.ones(len(X)), 2 * X[:, 0]])

    with pytest.warns(UserWarning, match="only 5 combinations of the 7"):
        model = ExponentialFamily(padded, random_state=0).fit(X)
    assert np.std(model.energy(X) - quadratic().fit(X).energy(X)) < 0.01


def test_an_outlier_does_not_fail_the_spot_check(rng):
    X = np.append(1e8, rng.standard_cauchy(5000))[:, None]
    settings = {"jacobian": lambda X: (2 * X / (1 + X**2))[:, None], "noise_std": 0.1}
    model = ExponentialFamily(lambda X: np.log1p(X**2), method=DENOISING, random_state=0)
    assert model.set_params(**settings).fit(X).coef_ == pytest.approx([-1], abs=0.2)
