"""The parts of a sound fit, each against enumeration or its definition."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from zfree_fast import BernoulliRBM, Ising
from zfree_fast.data.clusters import cluster, some_rows
from zfree_fast.engines.rows import Rows
from zfree_fast.engines.threads import Threads
from zfree_fast.fitting.census import Census
from zfree_fast.fitting.checks import misfit, worst_miss
from zfree_fast.fitting.exact_fields import exact_fields
from zfree_fast.fitting.ladders import Ladders, Sizes, are_stuck
from zfree_fast.fitting.rates import matching_shift
from zfree_fast.fitting.scouts import Scouts
from zfree_fast.fitting.stiffness import Damper
from zfree_fast.kernels.device import CPU
from zfree_fast.models.enumeration import BitEnumeration
from zfree_fast.models.rbm import RBM, pad_layers
from zfree_fast.solvers.minibatch import late_share

from .cases import KINDS, model_of, random_model, ready, rngs, two_modes
from .reference import models as reference

ENGINE = Threads(2)
POLES = np.array([[0.05], [0.95]]).repeat(16, axis=1)


def magnet(coupling=1.5, lean=0.05):
    """Return 16 bits that are nearly always all on or all off."""
    return reference.Ising(coupling * (1 - np.eye(16)), np.full(16, lean - 7.5 * coupling))


def inner(model, kind=None):
    return model_of(ready(model, kind), CPU, np.float32)


def rates_of(model, width, shift=0.0):
    states = reference.all_states(width)
    return softmax(model.log_p(states) + (states * shift).sum(axis=1)) @ states


@settings(max_examples=12)
@given(st.sampled_from(KINDS), rngs, st.sampled_from([3, 12, 15]))
def test_the_matching_shift_gives_the_rates(kind, rng, width):
    model = random_model(rng, kind, width, 0.7)
    wanted = rates_of(model, width, rng.normal(0, 0.3, width))
    shift = matching_shift(inner(model, kind), wanted, wanted[None], 0.3, 1 << 28, ENGINE, rng)
    np.testing.assert_allclose(rates_of(model, width, shift), wanted, atol=0.02)


def test_the_matching_shift_brings_back_a_lost_mode(rng):
    model, wanted = magnet(lean=1), np.full(16, 0.3)
    assert rates_of(model, 16).min() > 0.9999
    shift = matching_shift(inner(model), wanted, POLES, 0.1, 1 << 28, ENGINE, rng)
    np.testing.assert_allclose(rates_of(model, 16, shift), wanted, atol=0.02)


@pytest.mark.parametrize("work", [1 << 18, 1 << 28], ids=["annealed", "exact"])
def test_a_census_follows_a_tilt(rng, work):
    census, shift = Census(inner(magnet()), POLES, work, ENGINE, rng), np.full(16, -0.15)
    np.testing.assert_allclose(census.shares @ census.states, rates_of(magnet(), 16), atol=0.08)
    census.tilt(shift)
    found = census.shares @ census.survey().average
    np.testing.assert_allclose(found, rates_of(magnet(), 16, shift), atol=0.08)


@pytest.mark.parametrize("kind", KINDS)
def test_weighted_draws_have_the_models_rates(rng, kind):
    model = random_model(rng, kind, 16, 0.8)
    states, logs = BitEnumeration(inner(model, kind), ENGINE).weighted_draws(40_000, 0.05, rng)
    np.testing.assert_allclose(softmax(logs) @ states, rates_of(model, 16), atol=0.015)


def test_the_checks_tell_a_miss_from_luck(rng):
    model, rates = inner(magnet()), rates_of(magnet(), 16)
    assert misfit(model, rates, POLES, 1000, ENGINE, rng) is None
    assert misfit(model, rates - 0.06, POLES, 1000, ENGINE, rng) is not None
    assert worst_miss(model, rates, POLES, ENGINE) is None
    column, own = worst_miss(model, rates - 0.2 * (np.arange(16) == 5), POLES, ENGINE)
    assert (column, own) == (5, pytest.approx(rates[5], abs=0.03))


@pytest.mark.parametrize(("coupling", "stuck"), [(0.1, False), (1.5, True)])
def test_chains_are_stuck_only_between_distant_modes(rng, coupling, stuck):
    X, rates = two_modes(16), np.full(16, 0.3 if stuck else 0.5)
    assert are_stuck(inner(magnet(coupling)), X[:64], rates, rng) == stuck


@pytest.mark.parametrize(("levels", "mixes"), [(1, False), (6, True)])
def test_ladders_carry_chains_between_modes(rng, levels, mixes):
    ladders, model = Ladders(np.zeros((1, 1, 16)), np.full(16, 0.5), ENGINE), magnet(1.0)
    ladders.resize(Sizes(1024, levels))
    ladders.step(inner(model), 400, rng, 0)
    expected = rates_of(model, 16).mean() if mixes else 0
    assert ladders.states[:, 0, :16].mean() == pytest.approx(expected, abs=0.05)


def test_late_shares_make_a_plain_mean(rng):
    values, mean = rng.normal(size=100), 0.0
    for step, value in enumerate(values):
        mean += late_share(step, step + 1, 100) * (value - mean)
    assert mean == pytest.approx(values[70:].mean())


@given(rngs, st.integers(2, 11), st.sampled_from([0.1, 1, 4, 10]))
def test_exact_fields_give_the_rates(rng, width, scale):
    upper, rates = np.triu(rng.normal(0, scale, (width, width)), 1), rng.uniform(0.01, 0.99, width)
    sample = rng.random((rng.integers(1, 50), width)) < rates
    fields = exact_fields(upper + upper.T, rng.normal(0, scale, width), rates, sample)
    states = reference.all_states(width).astype(float)
    chances = softmax(states @ fields + (states @ upper * states).sum(axis=1))
    np.testing.assert_allclose(chances @ states, rates, atol=1e-3)


def test_damping_whitens_only_the_stiff_direction(rng):
    centres, rates = np.array([[0.0], [1.0]]).repeat(100, axis=1), np.full(100, 0.5)
    layers = pad_layers(np.zeros((100, 3)), np.zeros(100), np.zeros(3), np.float32, CPU)
    damper, move = Damper(centres, rates, layers, 484, CPU), rng.normal(size=(100, 3))
    layers[0][:, :3] += move
    raised = damper.damp()[:3]
    undone = move.mean(axis=0) * (1 - 1 / 25)  # the clusters' variance along the diagonal is 25
    np.testing.assert_allclose(layers[0][:, :3], move - undone, atol=1e-5)
    np.testing.assert_allclose(raised, rates.sum() * undone, atol=1e-4)
    assert not Damper(centres[:, :16], rates[:16], layers, 484, CPU).is_needed


def test_clusters_cover_a_small_mode_and_follow_the_weights():
    X = two_modes(40)
    on = X.mean(axis=1) > 0.5
    for weights, found in (None, True), (np.where(on, 0.05, 1), True), (1.0 * ~on, False):
        levels = cluster(some_rows(Rows(X, weights))).mean(axis=1)
        assert (levels.max() > 0.7, levels.min() < 0.2) == (found, True)


@pytest.mark.parametrize("seed", range(12))
def test_each_of_many_modes_gets_a_centre(seed):
    rng = np.random.default_rng(seed)
    patterns = rng.random((20, 400)) < 0.5
    centres = cluster(patterns.repeat(30, axis=0) ^ (rng.random((600, 400)) < 0.04))
    assert abs(centres[:, None] - patterns).mean(axis=2).min(axis=0).max() < 0.15


@pytest.mark.parametrize(
    ("has_data", "lead", "found"),
    [(False, 0, True), (False, -40, False), (True, 0, False), (True, 40, True)],
)
def test_scouts_report_a_mode_by_its_weight_and_its_data(has_data, lead, found, rng):
    """The chains are all off, and the mode that is all on leads theirs by some nats."""
    width, units, on = 128, 8, np.arange(200)[:, None] % 2 * has_data
    X = on ^ (rng.random((200, width)) < 0.02)
    layers = np.ones((units, width)), np.full(width, -units / 2), np.full(units, lead / units - 64)
    model = RBM.from_components(*layers, CPU, np.float32)
    scouts = Scouts(Rows(X), cluster(X), X.mean(axis=0), ENGINE)
    chains = np.zeros((24, units), np.float32)
    states = np.vstack([scouts.search(model, chains, rng) for _ in range(5)])
    assert (len(states) > 0, states.all()) == (found, True)


def test_an_rbm_tempers_only_once_its_chains_stick(rng):
    tables = rng.random((2000, 20)) < 0.3, two_modes(20)
    fits = (BernoulliRBM(8, n_iter=2, random_state=0).fit(X) for X in tables)
    assert [fit._progress.hidden.shape for fit in fits] == [(16, 1, 8), (24, 6, 8)]


@pytest.mark.parametrize("kind", [BernoulliRBM, Ising])
@pytest.mark.parametrize("name", ["n_chains", "n_temperatures"])
def test_impossible_chains_are_refused(bits, kind, name):
    for value, error in (0, ValueError), ("many", ValueError), (10**12, MemoryError):
        with pytest.raises(error, match=name):
            kind(method="sml", **{name: value}).fit(bits)
