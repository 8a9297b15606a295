"""A user's family on supports with edges, and the noise that keeps to them."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import gammaln

from zfree_fast import ExponentialFamily, GaussianMRF, load
from zfree_fast.continuous.exponential_family.boxed_noise import BoxedNoise
from zfree_fast.continuous.exponential_family.support import Support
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

    model = ExponentialFamily(hidden, method="score_matching", l2=1)
    assert np.isfinite(model.set_params(jacobian=jacobian, laplacian=laplacian).fit(X).coef_).all()
    with pytest.raises(ValueError, match="jacobian disagrees"):
        model.set_params(jacobian=lambda X: 1.05 * jacobian(X)).fit(X)
