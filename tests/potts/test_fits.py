"""A Potts model's fits by chains, its choice of ``l2``, and draws at other temperatures."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import log_softmax, softmax
from scipy.stats import chisquare
from sklearn.exceptions import ConvergenceWarning

from zfree_fast import BernoulliRBM, Ising, Potts, load, plot, read_alignment
from zfree_fast.runtime.rows import to_bits

from .. import datasets, families
from ..reference import potts as reference


def drawn(rng, truth, count):
    states = truth.states()
    return rng.choice(states, count, p=softmax(truth.log_p(states)))


def two_clusters(rng, n_rows, width, share):
    """Return noisy copies of a row of zeros and, in some share, of a row of ones."""
    noisy = rng.random((n_rows, width)) < 0.06
    return np.where(noisy, rng.integers(3, size=noisy.shape), rng.random((n_rows, 1)) < share)


def ones(X):
    return ((X == 1).mean(axis=1) > 0.5).mean()


@pytest.mark.parametrize("method", ["sml", "cd", "classic"])
@pytest.mark.parametrize(("sizes", "n_rows"), [([3] * 5, 3000), ([2, 5, 3, 4], 300)])
def test_divergence_is_near_that_of_maximum_likelihood(rng, method, sizes, n_rows):
    truth = reference.random_potts(rng, sizes, 0.7)
    X, states = drawn(rng, truth, n_rows), truth.states()
    classic = {"method": "sml", "n_chains": 128, "n_temperatures": 1}
    model = Potts(l2=1, categories=[range(size) for size in sizes], random_state=0)
    model.set_params(**classic if method == "classic" else {"method": method}).fit(X)
    logs, best = log_softmax(truth.log_p(states)), truth.likelihood_fit(X, 1, 0.02)
    ours, least = (
        np.exp(logs) @ (logs - log_softmax(each))
        for each in (-model.energy(states), best.log_p(states))
    )
    assert ours < 1.5 * least
    assert (model.method_, model.solver_) == (model.method, "minibatch")


def test_sml_climbs_the_stated_objective(rng):
    truth = reference.random_potts(rng, [3] * 4, 0.8)
    X = drawn(rng, truth, 200)
    model = Potts(method="sml", l2=20, l2_fields=5, random_state=0).fit(X)
    best = truth.likelihood_fit(X, 20, 5)
    np.testing.assert_allclose(model.couplings_, best.couplings, atol=0.02)
    np.testing.assert_allclose(model.fields_, best.fields, atol=0.05)


@pytest.mark.parametrize(("l2", "l2_fields"), [(1e4, 0.02), (30, 1e3), (0, 0)])
def test_no_penalty_makes_the_steps_diverge(rng, l2, l2_fields):
    X = (rng.random((40, 6)) ** 4 * 5).astype(int)
    model = Potts(method="sml", l2=l2, l2_fields=l2_fields, n_iter=4, random_state=0).fit(X)
    assert model.log_likelihood(X).mean() > -6 * np.log(5)


def test_too_high_a_learning_rate_is_named(rng):
    X = rng.integers(3, size=(200, 4))[:, [0, 0, 1, 2, 3]]
    with pytest.warns(ConvergenceWarning, match=r"Lower learning_rate \(now 100\)"):
        Potts(method="sml", learning_rate=100, random_state=0).fit(X)


@pytest.mark.parametrize("width", [30, 70])  # with tempering, and without
def test_auto_gives_clusters_their_shares(rng, width):
    X = two_clusters(rng, 600, width, 0.3)
    model = Potts(random_state=0).fit(X)
    assert model.method_ == "sml"
    assert ones(model.sample(1000)) == pytest.approx(ones(X), abs=0.07)


def test_pseudolikelihood_on_a_table_says_if_its_draws_miss(rng):
    X = pd.DataFrame(np.array(list("abc"))[two_clusters(rng, 600, 30, 0.3)]).add_prefix("q")
    model = Potts(method="pseudolikelihood", l2=1, random_state=0).fit(X)
    with pytest.warns(UserWarning, match=r"column 'q\d+' is '[ab]' in \d+% of the rows.*'auto'"):
        model.sample()


def test_auto_keeps_a_moment_matched_fit_and_repeats(rng):
    X = drawn(rng, reference.random_potts(rng, [3] * 5, 0.4), 500)
    auto, quick = Potts().fit(X), Potts(method="pseudolikelihood").fit(X)
    assert auto.method_ == "pseudolikelihood"
    np.testing.assert_array_equal(auto.couplings_, quick.couplings_)


def test_threads_change_no_result(rng):
    X = families.planted(rng, 200, 12)[0]
    fits = (Potts(method="sml", n_iter=2, n_threads=n, random_state=0).fit(X) for n in (1, 2))
    np.testing.assert_array_equal(*(each.couplings_ for each in fits))


def test_sequences_are_pointed_to_sml(rng, tmp_path, capsys):
    X = families.planted(rng, 100, 4)[0]
    model = Potts().fit(X)
    assert (model.method_, model.l2_) == ("pseudolikelihood", pytest.approx(1.2))
    model.log_likelihood(X)
    model.save(tmp_path / "model")
    for each in model, load(tmp_path / "model"):
        with pytest.warns(UserWarning, match=r"Potts\(method='sml'\)"):
            each.sample()
    model.set_params(method="sml", verbose=1).fit(X).sample()
    assert f"{model.n_iter_}/{model.n_iter_}" in capsys.readouterr().err.split("SML")[-1]


def test_l2_follows_the_strength_of_the_couplings(rng):
    for scale in 0.1, 1.0:  # a Gaussian prior of this spread, for a loss that counts pairs twice
        X = drawn(rng, reference.random_potts(rng, [3] * 9, scale), 1500)
        l2 = Potts(method="pseudolikelihood").fit(X).l2_
        assert 1 / 3 < l2 * scale**2 / 2 < 3


def test_l2_is_the_same_for_weights_as_for_repeats(rng):
    X = drawn(rng, reference.random_potts(rng, [3] * 5, 0.5), 150)
    counts, model = rng.integers(4, size=len(X)), Potts(method="pseudolikelihood")
    l2 = model.fit(X, sample_weight=counts).l2_
    assert model.fit(rng.permutation(X.repeat(counts, axis=0))).l2_ == l2


@pytest.mark.skipif(not datasets.available(), reason="the real data are not here")
@pytest.mark.parametrize("name", ["soybean", "wenchuan"])
def test_l2_suits_real_tables(rng, name):
    table = pd.read_csv(families.path(f"{name}.csv", "tables")).dropna()
    held = rng.random(len(table)) < 0.3
    model = Potts(method="pseudolikelihood", categories=[np.unique(table[c]) for c in table])
    ours, *grid = (
        model.set_params(l2=l2).fit(table[~held]).score(table[held])
        for l2 in (None, 0.3, 1, 3, 10, 30, 100)
    )
    assert ours > max(grid) - 0.1


@pytest.mark.skipif(not datasets.available(), reason="the real data are not here")
def test_sml_generates_an_rna_family():
    alignment = read_alignment(families.path("RF00379.fasta.gz"))
    model = Potts(method="sml", random_state=0).fit(alignment)
    pearson, slope = families.agreement(model, alignment, draws := model.sample(10_000))
    assert pearson > 0.95
    assert 0.85 < slope < 1.1
    assert np.isin(draws, list(alignment)).mean() < 0.01


def test_the_plot_of_correlations(rng):
    X = drawn(rng, reference.random_potts(rng, [3, 2, 3], 1), 300)
    model, weights = Potts(random_state=0).fit(X), rng.random(len(X))
    hot = np.hstack(
        [np.eye(len(states))[x] for states, x in zip(model.categories_, X.T, strict=True)]
    )
    owners = np.arange(3).repeat([len(states) for states in model.categories_])
    expected = np.cov(hot.T, aweights=weights, bias=True)[owners[:, None] < owners]
    ours = model.connected_frequencies(X, sample_weight=weights)
    np.testing.assert_allclose(ours, expected, atol=1e-6)
    ax = plot.correlations(model, X, X, ax=Figure().subplots())
    assert ax.get_title() == "Pearson 1.000, slope 1.00"
    x, y = plot.correlations(model, X, ax=Figure().subplots()).collections[0].get_offsets().T
    np.testing.assert_allclose(x, model.connected_frequencies(X))
    np.testing.assert_allclose(y, x, atol=0.02)
    with pytest.raises(ValueError, match="no correlations"):
        plot.correlations(model, X[:1])


def small_model(kind, rng, factor=1.0):
    """Return a model with every parameter times a factor, and its states."""
    if kind == "Potts":
        slow = reference.random_potts(rng, [3] * 3, 0.4)
        return Potts.from_parameters(factor * slow.couplings, factor * slow.fields), slow.states()
    weights, bits = factor * rng.normal(0, 0.4, (2, 4, 4)), to_bits(np.arange(16), 4)
    fields, upper = weights[1, 0], np.triu(weights[0], 1)
    if kind == "BernoulliRBM":
        return BernoulliRBM.from_parameters(weights[0], fields, weights[1, 1]), 1 * bits
    return Ising.from_parameters(upper + upper.T, fields, levels=(-1, 1)), 2 * bits - 1


@pytest.mark.parametrize("temperature", [0.6, 3])
@pytest.mark.parametrize("how", ["exact", "chains"])
@pytest.mark.parametrize("kind", ["Potts", "Ising", "BernoulliRBM"])
def test_a_temperature_divides_the_parameters(kind, how, temperature, monkeypatch):
    model, states = small_model(kind, np.random.default_rng(1))
    chances = np.exp(
        small_model(kind, np.random.default_rng(1), 1 / temperature)[0].log_likelihood(states)
    )
    if how == "chains":
        monkeypatch.setattr("zfree_fast.energy.states._MOST_STATES", 0)
        monkeypatch.setattr("zfree_fast.energy.states.MOST_BITS", 0)
    draws = model.sample(5000, 0, temperature=temperature)
    counts = (draws[:, None] == states).all(axis=2).sum(axis=0)
    assert chisquare(counts, 5000 * chances / chances.sum()).pvalue > 1e-3


@pytest.mark.parametrize("how", ["exact", "chains"])
@pytest.mark.parametrize("kind", ["Potts", "Ising"])
def test_extreme_temperatures(rng, kind, how, monkeypatch):
    model, states = small_model(kind, rng)
    if how == "chains":
        monkeypatch.setattr("zfree_fast.energy.states._MOST_STATES", 0)
        monkeypatch.setattr("zfree_fast.energy.states.MOST_BITS", 0)
    for cold in 1e-3, 1e-20:
        assert (
            model.sample(20, 0, temperature=cold) == states[model.energy(states).argmin()]
        ).all()
    for bad, message in (0, "above 0"), (np.inf, "finite"), ("1", "number"), (1e-40, "too low"):
        with pytest.raises(ValueError, match=f"temperature.*{message}"):
            model.sample(temperature=bad)
