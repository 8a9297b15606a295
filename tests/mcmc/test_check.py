"""The comparison of draws with the data, and the modes that only a search can find."""

from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import expit

import zfree_fast as zf
from zfree_fast import plot
from zfree_fast.energy.states import Bits
from zfree_fast.ising.family import IsingFamily
from zfree_fast.ising.graphs import CompleteGraph
from zfree_fast.ising.model import from_matrix
from zfree_fast.ising.sml import IsingLikelihood
from zfree_fast.mcmc.annealer import Annealer
from zfree_fast.mcmc.correction import Check
from zfree_fast.mcmc.gaps import Summary
from zfree_fast.mcmc.modes import remember_starts
from zfree_fast.mcmc.settings import Settings
from zfree_fast.mcmc.weighted_sample import weighted_sample
from zfree_fast.optim.full_batch import Penalty
from zfree_fast.runtime.threads import Threads

from ..cases import two_modes

DISCRETE = pytest.mark.parametrize(
    "model", [zf.Ising(), zf.IsingLasso(), zf.Potts(), zf.BernoulliRBM(8)], ids=repr
)


def four_camps(rng, width):
    """Return rows that are mostly all off or all on, and seldom split between two halves.

    The pairs of opposite camps have the same marginals, so no biases can set their shares.
    """
    camps = np.array([[0, 0], [1, 1], [0, 1], [1, 0]]).repeat(width // 2, axis=1)
    return camps[rng.choice(4, 1500, p=[0.4, 0.4, 0.1, 0.1])] ^ (rng.random((1500, width)) < 0.04)


def split(rows):
    return np.mean(abs(rows.mean(axis=1) - 0.5) < 0.2)


def narrow_phase(pattern):
    """Return an RBM with half of its mass on fair coins, and half close to a pattern."""
    weights, hidden = np.zeros((28, len(pattern))), np.zeros(28)
    weights[3] = np.where(pattern, 5.0, -5.0)
    hidden[3] = -(np.logaddexp(0, weights[3]) - np.log(2)).sum()
    return zf.BernoulliRBM.from_parameters(weights, 0 * weights[3], hidden, random_state=0)


@pytest.mark.parametrize(
    ("model", "width"), [(zf.BernoulliRBM(32), 240), (zf.Ising(), 60)], ids=["rbm", "ising"]
)
def test_modes_with_the_same_marginals_get_their_shares(rng, model, width):
    X = four_camps(rng, width)
    draws = model.set_params(random_state=0).fit(X).sample(1000)
    assert split(draws) == pytest.approx(split(X), abs=0.07)


def test_a_phase_that_one_hidden_unit_holds_is_found(rng):
    model = narrow_phase(pattern := rng.random(150) < 0.5)
    near = (model.sample(500) == pattern).mean(axis=1) > 0.9
    value, stderr, _ = model.log_partition()
    assert near.mean() == pytest.approx(0.5, abs=0.1)
    assert value == pytest.approx((150 + 28) * np.log(2), abs=0.02 + 4 * stderr)


def test_draws_start_from_the_rows_given_to_log_partition(rng, monkeypatch, tmp_path):
    monkeypatch.setattr(Settings, "new_modes", 0)
    model = narrow_phase(pattern := rng.random(150) < 0.5)

    def share(model):
        return ((model.sample(500) == pattern).mean(axis=1) > 0.9).mean()

    assert share(model) == 0
    X = np.where(rng.random((400, 1)) < 0.5, pattern, rng.random((400, 150)) < 0.5)
    model.log_partition(X, n_temperatures=100)
    model.save(tmp_path / "model")
    assert [share(model), share(zf.load(tmp_path / "model"))] == pytest.approx([0.5] * 2, abs=0.1)


@pytest.mark.parametrize("model", [zf.Ising(), zf.BernoulliRBM(30)], ids=["ising", "rbm"])
def test_nothing_is_annealed_if_the_chains_mix(rng, monkeypatch, model):
    monkeypatch.delattr(Annealer, "run")
    X = rng.random((1000, 40)) < expit(0.4 * rng.normal(size=(1000, 1)) - 1)
    model.set_params(random_state=0).fit(X)
    assert abs(model.gibbs(X, 50).mean(axis=0) - X.mean(axis=0)).max() < 0.08


def test_the_noise_in_plain_chains_moves_no_weight(rng):
    marginals, graph = rng.uniform(0.2, 0.8, 30), CompleteGraph(30)
    family, data = IsingFamily(graph, marginals), Summary(marginals, marginals[None])
    joint = marginals[graph.edges].prod(axis=1)
    likelihood = IsingLikelihood(family, joint, data, Penalty(0.0), Threads(1))
    point = Check(likelihood, rng).settled(family.start(), always=True)[0]
    couplings, fields = family.parameters(point)
    assert not couplings.any()
    assert expit(fields) == pytest.approx(marginals, abs=0.02)


def test_a_fit_that_cannot_be_corrected_says_so(rng, monkeypatch):
    monkeypatch.setattr(Settings, "iterations", 0)
    with pytest.warns(UserWarning, match="unlike the data, even after correction: a .* is out by"):
        zf.BernoulliRBM(20, random_state=0).fit(four_camps(rng, 300))


@pytest.mark.parametrize("kind", [zf.Ising, zf.Potts])
def test_no_steps_leave_the_quick_fit_which_says_so(kind):
    model = kind(n_iter=0, l2=1 if kind is zf.Ising else 4).fit(two_modes(22))
    assert model.method_ == "pseudolikelihood"
    with pytest.warns(UserWarning, match="draws miss .* n_iter above 0"):
        model.sample()


@DISCRETE
def test_diagnose_tells_like_rows_from_unlike_ones(model):
    X = two_modes(16)
    model.set_params(random_state=0).fit(X)
    like, unlike = model.diagnose(X), model.diagnose(X[X.mean(axis=1) > 0.5])
    assert max(like.marginal_error, like.misplaced) < 0.08
    assert min(unlike.marginal_error, unlike.misplaced) > 0.3


@DISCRETE
def test_the_figures_and_the_plot_are_those_of_the_draws(rng, bits, model):
    weights = rng.integers(1, 4, len(bits))
    draws = model.fit(bits).sample(500, random_state=1)
    found = model.diagnose(bits, sample_weight=weights, n_samples=500, random_state=1)
    repeated, upper = bits.repeat(weights, axis=0), np.triu_indices(bits.shape[1], 1)
    data, drawn = (np.cov(each.T, bias=True)[upper] for each in (repeated, draws))
    if isinstance(model, zf.Potts):  # Each pair of columns has four pairs of states.
        data, drawn = np.r_[data, -data], np.r_[drawn, -drawn]
    error = abs(draws.mean(axis=0) - repeated.mean(axis=0)).max()
    expected = error, np.corrcoef(data, drawn)[0, 1], np.polyfit(data, drawn, 1)[0]
    assert found[:3] == pytest.approx(expected, abs=1e-4)
    ax = plot.correlations(model, bits, draws, sample_weight=weights, ax=Figure().subplots())
    assert ax.get_title() == f"Pearson {expected[1]:.3f}, slope {expected[2]:.2f}"


def test_diagnose_takes_missing_values_and_sequences(rng, bits):
    holed = np.where(rng.random(bits.shape) < 0.1, np.nan, bits)
    assert zf.Ising().fit(bits).diagnose(holed, random_state=0).marginal_error < 0.06
    family = ["".join(row) for row in rng.choice(list("ACGU-"), (300, 6))]
    for gaps in "ignore", zf.Potts().gaps:
        assert zf.Potts(gaps=gaps).fit(family).diagnose(family, random_state=0)[0] < 0.08


def test_one_slow_column_is_noticed_among_many_that_mix(rng):
    model = SimpleNamespace(states=Bits(60))
    path = (rng.random((3, 2000, 60)) < 0.5).astype(np.uint8)
    assert not remember_starts(model, path)
    path[-1, :, 7] = path[0, :, 7]
    assert remember_starts(model, path)


def test_a_few_wide_rows_have_no_clusters_that_fresh_rows_lack(rng):
    X = rng.random((60, 600)) < 0.5
    model = zf.Ising.from_parameters(np.zeros((600, 600)), np.zeros(600))
    assert model.diagnose(X, random_state=0).misplaced < 0.3


def test_each_of_very_many_narrow_modes_is_found(rng):
    patterns = rng.random((60, 200)) < 0.5
    weights = np.where(patterns, 5.0, -5.0)
    # Each unit holds as much mass near its pattern as the fair coins have in all.
    hidden = -(np.logaddexp(0, weights) - np.log(2)).sum(axis=1)
    model = zf.BernoulliRBM.from_parameters(weights, np.zeros(200), hidden, random_state=0)
    near = (model.sample(1500)[:, None] == patterns).mean(axis=2) > 0.9
    assert near.any(axis=0).all()
    assert near.mean(axis=0).max() < 0.05


@pytest.mark.parametrize(("n_sweeps", "mixes"), [(1000, False), (1 << 15, True)])
def test_a_short_look_trusts_only_chains_that_mix_quickly(monkeypatch, rng, n_sweeps, mixes):
    monkeypatch.setattr("zfree_fast.mcmc.modes.persistence", lambda *_: 0.4)
    model = from_matrix(np.zeros((30, 30)), np.zeros(30, np.float32))
    sample = weighted_sample(model, np.full((1, 30), 0.5), None, n_sweeps, Threads(1), rng)
    assert sample.mixes == mixes
