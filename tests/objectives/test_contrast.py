"""NCE and self-contrastive estimation on binary data."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logsumexp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from zfree_fast import BernoulliRBM, Ising
from zfree_fast.kernels.device import CPU
from zfree_fast.methods.noise import independent_bits
from zfree_fast.objectives.nce import Nce, Side
from zfree_fast.objectives.self_contrastive import contrast_gradient
from zfree_fast.runtime.rows import Rows
from zfree_fast.runtime.threads import Threads

from ..cases import (
    KINDS,
    assert_close,
    assert_gradients,
    draw_exact,
    dtypes,
    fitted,
    model_of,
    random_ising,
    random_model,
    ready,
    rngs,
    sizes,
    slow_twin,
)
from ..reference import models as reference

both = pytest.mark.parametrize("kind", [Ising, lambda **x: BernoulliRBM(4, **x)])
either_solver = pytest.mark.parametrize("solver", ["lbfgs", "minibatch"])


class Coins:
    """A user's noise: independent columns in two given values."""

    def __init__(self, marginals, levels=(0, 1)):
        self.marginals, self.levels = np.asarray(marginals), levels

    def sample(self, n_samples, random_state=None):
        on = (
            np.random.default_rng(random_state).random((n_samples, len(self.marginals)))
            < self.marginals
        )
        return np.where(on, *self.levels[::-1])

    def log_likelihood(self, X):
        with np.errstate(divide="ignore"):
            return np.log(np.where(self.levels[1] == X, self.marginals, 1 - self.marginals)).sum(
                axis=1
            )


def assert_normalised(model, tolerance=0.03):
    assert model.nce_log_partition_ == pytest.approx(model.log_partition().value, abs=tolerance)


@pytest.mark.parametrize("kind", KINDS)
@given(rng=rngs, shape=st.tuples(sizes(70), sizes(70)), count=st.integers(1, 5), dtype=dtypes)
def test_nce_matches_its_definition(kind, rng, shape, count, dtype):
    (rows, width), offset = shape, rng.normal()
    slow, centre = random_model(rng, kind, width, 0.3, dtype), rng.choice([0.25, 0.5], width)
    X, Y = rng.random(shape) < 0.4, rng.random((count * rows, width)) < 0.5
    log_q, weights = rng.normal(size=len(X) + len(Y)), rng.random(rows)
    sides = Side(Rows(X, weights), log_q[:rows], -1.0, 1.0), Side(Rows(Y), log_q[rows:], 1.0, count)
    model = model_of(ready(slow, kind), CPU, dtype)
    with Threads() as engine:
        objective = Nce(None, count, Rows(X), centre)
        loss, gradients = objective.mean((model, offset), sides, engine)

    U, signs = np.r_[X, Y], np.r_[-np.ones(rows), np.ones(len(Y))]
    shares = np.r_[weights / weights.sum(), np.full(len(Y), 1 / rows)]
    odds = slow.log_p(1.0 * U) + offset - slow.log_p(centre[None]) - log_q - np.log(count)
    slopes = shares * signs * expit(signs * odds)
    assert_close(loss, shares @ reference.softplus(signs * odds), dtype, 10)
    assert_close(gradients[-1], slopes.sum(), dtype, 10)
    expected = slow.log_p_gradient(np.r_[U, centre[None]], np.r_[slopes, -slopes.sum()])
    assert_gradients(model, gradients[:-1], expected, dtype, 10)


def test_the_default_noise_draws_what_it_scores(rng):
    coins = Coins([0.1, 0.5, 0.97])
    noise = independent_bits(coins.marginals, CPU, rng)
    draws = noise.draw(100_000)[0]
    np.testing.assert_allclose(draws.mean(axis=0), coins.marginals, atol=0.005)
    np.testing.assert_allclose(noise.log_q(draws), coins.log_likelihood(draws), atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [1, 3, 10])
def test_a_fresh_copy_gives_k_over_k_plus_one_of_the_likelihood_gradient(rng, kind, count):
    """The draws are exact, so their mean stands for the model's expectation."""
    slow, X = random_model(rng, kind, 5, 1), rng.random((20_000, 5)) < 0.3
    draws, model = draw_exact(slow, 5, count * len(X), rng), model_of(ready(slow, kind), CPU)
    gradients = [each / len(X) for each in contrast_gradient(model, model.frozen(), X, draws)]
    data = slow.log_p_gradient(1.0 * X, np.full(len(X), 1 / len(X)))

    def expected(states, chances):
        own = slow.log_p_gradient(states, chances)
        return [count / (count + 1) * (a - b) for a, b in zip(own, data, strict=True)]

    at_draws = expected(draws, np.full(len(draws), 1 / len(draws)))
    assert_gradients(model, gradients, at_draws, np.float64, scale=100)
    exact = expected(reference.all_states(5), reference.probabilities(slow, 5))
    np.testing.assert_allclose(gradients[1][:5], exact[1], atol=0.006)


def test_the_gradient_against_an_older_copy_matches_differences(rng):
    slow, old = random_ising(rng, 4, 1), random_ising(rng, 4, 1)
    X, Y = 1.0 * (rng.random((7, 4)) < 0.5), 1.0 * (rng.random((21, 4)) < 0.5)

    def loss(fields):
        data, noise = (
            reference.Ising(slow.couplings, fields).log_p(U) - old.log_p(U) for U in (X, Y)
        )
        shift = np.log(len(Y) / 3) - logsumexp(noise)
        return reference.softplus(-data - shift).sum() + reference.softplus(noise + shift).sum()

    expected = [(loss(slow.fields + h) - loss(slow.fields - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
    by_field = contrast_gradient(*(model_of(ready(each), CPU) for each in (slow, old)), X, Y)[1]
    np.testing.assert_allclose(by_field[:4], expected, atol=1e-7)


@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "nce"},
        {"method": "nce", "solver": "minibatch"},
        {"method": "self_contrastive"},
        {"blocks": [range(start, start + 4) for start in (0, 2, 4, 6)]},
    ],
    ids=lambda arguments: "-".join(arguments),
)
def test_ten_spins_are_recovered(rng, arguments):
    truth = random_ising(rng, 10, 1)
    model = Ising(random_state=0, **arguments).fit(draw_exact(truth, 10, 50_000, rng))
    p, q = (reference.probabilities(each, 10) for each in (truth, slow_twin(model)))
    assert p @ np.log(p / q) <= 0.003
    if model.method == "nce":
        assert_normalised(model, 0.02)


@pytest.fixture
def wide(rng):
    """Return rows with more states than NCE makes draws."""
    return draw_exact(random_ising(rng, 16, 0.3), 16, 4000, rng)


@pytest.mark.filterwarnings("ignore:Some columns of X are constant")
@pytest.mark.parametrize("noise", ["default", "fitted", "foreign"])
@pytest.mark.parametrize("levels", [(0, 1), (-1, 1), ("no", "yes")])
@pytest.mark.parametrize("width", [5, 16])
def test_the_constant_suits_any_coding_and_noise(wide, noise, levels, width):
    X = np.where(np.c_[wide[:, :width], np.ones(len(wide)), np.zeros(len(wide))], *levels[::-1])
    source = {
        "default": None,
        "fitted": Ising(l2=100, levels=levels[::-1]).fit(X),
        "foreign": Coins([0.5] * width + [0.8, 0.1], levels),
    }[noise]
    model = Ising(method="nce", noise=source, random_state=0).fit(X)
    assert_normalised(model)
    assert model.score(X) > Ising().fit(X).score(X) - 0.03


@pytest.fixture
def clusters(rng):
    return (rng.random((500, 6)) < 0.15) ^ (rng.random((500, 1)) < 0.5)


@either_solver
def test_an_rbm_learns_its_constant(clusters, solver):
    model = BernoulliRBM(4, method="nce", solver=solver, n_iter=30, random_state=0).fit(clusters)
    assert_normalised(model)
    independent = Coins(clusters.mean(0)).log_likelihood(clusters).mean()
    assert model.log_likelihood(clusters).mean() > independent + 0.4
    model.set_params(method="sml", solver="auto")
    assert not hasattr(model.fit(clusters), "nce_log_partition_")


@pytest.mark.filterwarnings("ignore:This model's draws miss")  # as early ones may
@pytest.mark.parametrize("method", ["nce", "self_contrastive"])
def test_partial_fit_learns(clusters, method):
    model = BernoulliRBM(4, method=method, random_state=0)
    scores = [model.partial_fit(clusters).log_likelihood(clusters).mean() for _ in range(20)]
    assert scores[-1] > scores[0] + 0.4


@either_solver
def test_a_large_model_serves_as_noise(rng, solver):
    # Noise that had been fitted to the same rows would flatter them, and bias the estimate.
    X, others = (rng.random((2, 2000, 30)) < 0.3) ^ (rng.random((2, 2000, 1)) < 0.5)
    noise = BernoulliRBM(30, random_state=0).fit(others)
    model = BernoulliRBM(2, method="nce", noise=noise, solver=solver, random_state=0).fit(X)
    assert_normalised(model, 0.1)


def test_fitted_noise_survives_cloning_and_pickling(bits):
    model = Ising(method="nce", noise=Ising().fit(bits), random_state=0)
    assert np.isfinite(cross_val_score(model, bits, cv=2, error_score="raise")).all()
    copy = pickle.loads(pickle.dumps(model.fit(bits)))
    np.testing.assert_array_equal(fitted(clone(copy).fit(bits)), fitted(model))


@both
@either_solver
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_easy_contrast_warns_and_names_better_methods(rng, kind, solver):
    X = (rng.random((300, 60)) < 0.05) ^ (rng.random((300, 1)) < 0.5)
    with pytest.warns(UserWarning, match="easily told apart.*'pseudolikelihood'"):
        kind(method="nce", solver=solver, n_iter=40, random_state=0).fit(X)


@both
@either_solver
def test_a_row_that_the_noise_cannot_draw_is_named(bits, kind, solver):
    X, weights = bits.copy(), np.ones(len(bits))
    X[:, 0], X[123, 0], weights[123] = 0, 1, 0
    model = kind(method="nce", noise=Coins([0] + [0.5] * 5), solver=solver, n_iter=1)
    with pytest.raises(ValueError, match="zero probability to row 123 of X"):
        model.fit(X)
    X[:, 0], X[123, 1] = bits[:, 0], 0
    model.set_params(noise=Truncated(), random_state=0).fit(X, sample_weight=X[:, :2].any(axis=1))
    assert np.isfinite(fitted(model)).all()


class Truncated:
    """Fair coins, but never with the first two both off. It takes no seed."""

    def sample(self, n_samples):
        rng = np.random.default_rng(0)
        return rng.choice(reference.all_states(6)[16:], n_samples)

    def log_likelihood(self, X):
        return np.where(X[:, :2].any(axis=1), -np.log(48), -np.inf)


def broken(**methods):
    coins = Coins([0.5] * 6)
    return SimpleNamespace(
        **{"sample": coins.sample, "log_likelihood": coins.log_likelihood} | methods
    )


@both
@pytest.mark.parametrize(
    ("noise", "error", "message"),
    [
        ("uniform", ValueError, "noise must be an object with the methods sample and log_like"),
        (Ising(), NotFittedError, "noise is an unfitted Ising"),
        (Ising.from_parameters([[0]], [0]), ValueError, "a model of 1 columns, but X has 6"),
        (broken(sample=lambda n: np.ones((n, 5))), ValueError, r"has shape \(64, 5\)"),
        (broken(sample=lambda n: np.full((n, 6), 2)), ValueError, "levels in .0(.0)?, 1"),
        (broken(log_likelihood=lambda X: -1.0), ValueError, "one value a row"),
        (broken(log_likelihood=lambda X: X[:, 0] * np.nan), ValueError, "returned nan"),
    ],
)
def test_bad_noise_is_named(bits, kind, noise, error, message):
    with pytest.raises(error, match=message):
        kind(method="nce", noise=noise).fit(bits)


def test_noise_is_matched_by_column_name(bits):
    frame = pd.DataFrame(bits, columns=list("abcdef"))
    model = Ising(method="nce", noise=Ising().fit(frame)).fit(frame)
    with pytest.raises(ValueError, match="where noise has 'a'"):
        model.fit(frame.iloc[:, ::-1])
    with pytest.warns(UserWarning, match="noise is ignored"):
        model.set_params(method="pseudolikelihood").fit(frame)
