"""A user's family on supports with edges, and the noise that keeps to them."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import gammaln
from sklearn.datasets import load_iris, load_wine

from zfree_fast import ExponentialFamily, GaussianMRF, load
from zfree_fast.continuous.exponential_family.boxed_noise import BoxedNoise
from zfree_fast.continuous.exponential_family.support import Support, _beyond
from zfree_fast.continuous.moments import Moments
from zfree_fast.runtime.rows import Rows

from ..cases import rngs

N = 20_000, 1
METHODS = "nce", "score_matching", "denoising_score_matching"


def within(rows, test):
    return rows[test(rows)][: N[0]]


def pair(first, second):
    return lambda X: np.hstack([first(X), second(X)])


def same(X):
    return X


def squares(X):
    return (X**2).sum(axis=1, keepdims=True)


CONTINUOUS = {
    "exponential": (lambda r: r.exponential(size=N), same, [-1]),
    "far from 0, and falling": (lambda r: 100 - r.exponential(size=N), same, [1]),
    "half-normal": (lambda r: abs(r.normal(size=N)), pair(same, squares), [0, -0.5]),
    "normal": (lambda r: r.normal(size=N), pair(same, squares), [0, -0.5]),
    "von Mises": (lambda r: r.vonmises(0, 0.5, N), pair(np.cos, np.sin), [0.5, 0]),
    "gamma": (lambda r: r.gamma(1, size=N), pair(np.log, same), [0, -1]),
    "beta": (lambda r: r.beta(1, 2, N), pair(np.log, lambda X: np.log(1 - X)), [0, 1]),
    "ordered": (lambda r: np.sort(r.exponential(size=(N[0], 2))), same, [-1, -1]),
    "triangle": (
        lambda r: within(r.exponential(size=(99_000, 2)), lambda X: X.sum(axis=1) < 2),
        same,
        [-1, -1],
    ),
    "disc": (
        lambda r: within(r.normal(size=(99_000, 2)), lambda X: squares(X)[:, 0] < 2),
        squares,
        [-0.5],
    ),
}
DISCRETE = {
    "Poisson": (
        lambda r: r.poisson(0.7, N),
        pair(same, lambda X: gammaln(X + 1)),
        [np.log(0.7), -1],
    ),
    "rare spins": (lambda r: np.where(r.random(N) < 0.02, 1, -1), same, [-np.log(49) / 2]),
    "halves": (lambda r: r.geometric(0.5, N) / 2, same, [-2 * np.log(2)]),
    "a bit and a wait": (
        lambda r: np.hstack([r.random(N) < 0.2, r.exponential(size=N)]),
        same,
        [-np.log(4), -1],
    ),
}


def derivatives(statistics):
    """Return the Jacobian by complex steps, and the Laplacian by its differences."""

    def jacobian(X):
        return np.stack([statistics(X + 1e-30j * e).imag * 1e30 for e in np.eye(X.shape[1])], -1)

    def laplacian(X):
        steps = enumerate(1e-8 * np.eye(X.shape[1]))
        return sum((jacobian(X + e) - jacobian(X - e))[..., k] for k, e in steps) / 2e-8

    return {"jacobian": jacobian, "laplacian": laplacian}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("draw", "statistics", "truth"), CONTINUOUS.values(), ids=CONTINUOUS)
def test_a_support_need_not_be_named(rng, draw, statistics, truth, method, tmp_path):
    code = {"statistics": statistics, **derivatives(statistics)}
    model = ExponentialFamily(**code, method=method, random_state=0).fit(draw(rng))
    assert model.coef_ == pytest.approx(truth, abs=0.1)
    model.save(tmp_path / "model")
    score = load(tmp_path / "model", **code).score(new := draw(rng))
    assert score == model.score(new)
    model.coef_ = model.coef_ + 0.5
    assert model.score(new) < score


@pytest.mark.parametrize(("draw", "statistics", "truth"), DISCRETE.values(), ids=DISCRETE)
def test_values_on_a_grid_get_noise_on_that_grid(rng, draw, statistics, truth):
    assert ExponentialFamily(statistics, random_state=0).fit(draw(rng)).coef_ == pytest.approx(
        truth, abs=0.1
    )


def test_score_matching_refuses_a_coarse_grid(rng):
    model = ExponentialFamily(same, method="score_matching", **derivatives(same))
    with pytest.raises(ValueError, match=r"evenly spaced ones: 0\. Use method='nce'"):
        model.fit(rng.poisson(0.7, N))


def test_log_z_is_an_integral_or_a_sum_over_the_range(rng):
    model = ExponentialFamily(same, random_state=0)
    assert model.fit(rng.exponential(2, N)).nce_log_partition_ == pytest.approx(np.log(2), abs=0.03)
    assert model.fit(rng.geometric(0.25, N)).nce_log_partition_ == pytest.approx(
        np.log(3), abs=0.03
    )


def test_a_given_noise_keeps_to_the_range_too(rng):
    X = rng.exponential(size=N)
    model = ExponentialFamily(same, noise=GaussianMRF().fit(X), random_state=0).fit(X)
    assert model.coef_ == pytest.approx([-1], abs=0.04)


def test_the_noise_stays_close_in_many_skewed_columns(rng):
    model = ExponentialFamily(same, random_state=0).fit(rng.exponential(size=(4000, 80)))
    assert model.coef_ == pytest.approx(np.full(80, -1), abs=0.1)


EVERYWHERE = -np.inf, np.inf


def gaussian(X):
    first, second = np.triu_indices(X.shape[1])
    return np.hstack([X, X[:, first] * X[:, second]])


def relative_precisions(model, X):
    """Return the eigenvalues of the precision times the covariance, which should be 1."""
    half = np.zeros((X.shape[1],) * 2)
    half[np.triu_indices(len(half))] = -model.coef_[len(half) :]
    return np.linalg.eigvals((half + half.T) @ np.cov(X.T)).real


def two_clusters(rng, n_rows=3000, width=6):
    X = rng.normal(size=(n_rows, width))
    X[:, 0] += 15 * (rng.random(n_rows) < 0.4)
    return X @ rng.normal(size=(width, width))


@pytest.mark.parametrize("support", [None, EVERYWHERE])
@pytest.mark.parametrize(
    "draw",
    [
        lambda _: load_iris().data,
        lambda _: np.rint(10 * load_iris().data),
        lambda _: load_wine().data,
        two_clusters,
    ],
    ids=["iris", "whole numbers", "wine", "clusters"],
)
def test_a_gaussian_family_on_clusters_is_a_gaussian(rng, draw, support):
    model = ExponentialFamily(gaussian, support=support, random_state=1).fit(X := draw(rng))
    assert relative_precisions(model, X) == pytest.approx(1, abs=0.3)


def test_score_matching_on_all_of_space_gives_the_likeliest_gaussian():
    X, code = load_iris().data, derivatives(gaussian)
    model = ExponentialFamily(gaussian, support=EVERYWHERE, method="score_matching", **code).fit(X)
    assert relative_precisions(model, X) == pytest.approx(150 / 149, abs=1e-4)


def test_a_gamma_family_has_no_pole_below_the_rows(rng):
    model = ExponentialFamily(pair(np.log, same), random_state=0).fit(1 + rng.pareto(3, (300, 1)))
    assert model.coef_[0] > -1


def test_a_boundary_that_may_or_may_not_be_meant_gets_a_warning(rng):
    X = within(
        rng.uniform(-1, 1, (40_000, 1)), lambda X: rng.random(len(X)) < np.exp(X**2 - 1)[:, 0]
    )
    model = ExponentialFamily(gaussian, random_state=0)
    with pytest.warns(UserWarning, match="only within about the range of X.*support="):
        assert model.fit(X).coef_ == pytest.approx([0, 1], abs=0.1)
    assert model.set_params(support=(-1, 1)).fit(X).coef_ == pytest.approx([0, 1], abs=0.1)
    assert model.set_params(support=EVERYWHERE).fit(X).coef_[1] < 0


@pytest.mark.parametrize(("support", "message"), [(None, "only within"), (EVERYWHERE, "infinite")])
def test_a_family_with_no_density_gets_a_warning(rng, support, message):
    model = ExponentialFamily(lambda X: X ** [1, 2, 3], support=support, random_state=0)
    with pytest.warns(UserWarning, match=message):
        model.fit(rng.normal(size=(1000, 1)))


def test_statistics_may_refuse_rows_beyond_the_data(rng):
    X = rng.choice(3, N, p=[0.5, 0.25, 0.25])
    model = ExponentialFamily(lambda X: np.eye(3)[X[:, 0].astype(int), 1:], random_state=0)
    assert model.fit(X).coef_ == pytest.approx([-np.log(2)] * 2, abs=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_each_column_may_have_its_own_support(rng, method, tmp_path):
    X = np.hstack([rng.exponential(size=N), 2 - rng.exponential(0.5, N)])
    code, support = {"statistics": same, **derivatives(same)}, ([0, -np.inf], np.array([np.inf, 2]))
    model = ExponentialFamily(**code, support=support, method=method, random_state=0).fit(X)
    assert model.coef_ == pytest.approx([-1, 2], abs=0.1)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model", **code).score(X) == model.score(X)


@pytest.mark.parametrize("noise", [None, GaussianMRF().fit([[0], [1], [2], [3]])])
def test_log_z_covers_a_stated_support(rng, noise):
    model = ExponentialFamily(same, support=(0, np.inf), noise=noise, random_state=0)
    model.fit(rng.exponential(size=N))
    assert model.nce_log_partition_ == pytest.approx(-np.log(-model.coef_[0]), abs=0.03)


def test_a_stated_support_keeps_the_grid(rng):
    model = ExponentialFamily(same, support=(0.3, np.inf), random_state=0)
    assert model.fit(rng.geometric(0.25, N)).coef_ == pytest.approx([np.log(0.75)], abs=0.01)


@pytest.mark.parametrize(
    ("support", "message"),
    [
        (3, "a pair"),
        ("ab", "a pair"),
        ((0, 1, 2), "a pair"),
        ((None, 1), "must be a number"),
        (([0, 0, 0], 1), "each of the 2 features"),
        ((0, [1, 0.5]), "leave the support: 1"),
        ((np.nan, 1), "leave the support"),
        ((1, 0), "leave the support"),
    ],
)
def test_a_wrong_support_is_refused(rng, support, message):
    with pytest.raises(ValueError, match=message):
        ExponentialFamily(same, support=support).fit(rng.random((50, 2)))


def noise_for(X):
    return BoxedNoise(Moments(Rows(X)).whitened(), Support.box(Rows(X)), Rows(X))


@given(rng=rngs, width=st.integers(1, 3), step=st.sampled_from([1, 2, 0.25]))
def test_noise_on_a_grid_is_drawn_with_its_stated_probabilities(rng, width, step):
    X = step * (rng.integers(3, size=(200, width)) + rng.integers(2, size=(200, 1))) - 1.0
    states = np.array(list(itertools.product(step * np.arange(4) - 1.0, repeat=width)))
    noise = noise_for(X)
    chances, draws = np.exp(noise.log_q(states)), noise.draws(8000, rng).take(slice(None))
    assert chances.sum() == pytest.approx(1)
    assert (draws[:, None] == states).all(axis=2).mean(axis=0) == pytest.approx(chances, abs=0.025)


@given(rng=rngs, width=st.integers(1, 3))
def test_continuous_noise_has_its_stated_density(rng, width):
    X = rng.random((200, width)) + 0.3 * rng.random((200, 1))
    noise = noise_for(X)
    draws = noise.draws(20_000, rng).take(slice(None))
    assert Support.box(Rows(X)).holds(draws).all()
    inverses = np.exp(-noise.log_q(draws))
    error = 5 * inverses.std() / len(draws) ** 0.5
    assert inverses.mean() == pytest.approx(np.ptp(X, axis=0).prod(), abs=error)


@pytest.mark.parametrize("offset", [0, 100])
def test_derivatives_in_float32_pass_only_if_they_are_right(rng, offset):
    X, W = offset + rng.normal(size=(2000, 2)), np.float32(rng.normal(size=(2, 6)) / 2)

    def hidden(X):
        return np.tanh((np.float32(X) - np.float32(offset)) @ W + np.float32(0.3))

    def jacobian(X):
        return (1 - hidden(X) ** 2)[:, :, None] * W.T

    def laplacian(X):
        return -2 * hidden(X) * (1 - hidden(X) ** 2) * (W**2).sum(axis=0)

    model = ExponentialFamily(hidden, support=(X.min(), X.max()), method="score_matching", l2=1)
    assert np.isfinite(model.set_params(jacobian=jacobian, laplacian=laplacian).fit(X).coef_).all()
    with pytest.raises(ValueError, match="jacobian disagrees"):
        model.set_params(jacobian=lambda X: 1.05 * jacobian(X)).fit(X)


@given(rng=rngs, n_draws=st.integers(1, 700), n_faces=st.sampled_from([1, 5, 600]))
def test_each_draw_beyond_a_face_has_its_bit(rng, n_draws, n_faces):
    normals, draws = (rng.integers(-3, 4, (count, 3)) * 1.0 for count in (n_faces, n_draws))
    offsets = rng.normal(size=n_faces)
    bits = np.unpackbits(_beyond(normals, offsets, draws).view(np.uint8), axis=1)
    np.testing.assert_array_equal(bits[:, :n_draws], normals @ draws.T < offsets[:, None])
    assert not bits[:, n_draws:].any()
