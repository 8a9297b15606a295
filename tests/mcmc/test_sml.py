"""The parts of a moment-matched fit, each against enumeration or its definition."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from zfree_fast import BernoulliRBM, Ising
from zfree_fast.energy.enumeration import BitEnumeration
from zfree_fast.mcmc.correction import matching_shift
from zfree_fast.mcmc.diagnostics import misfit, worst_miss
from zfree_fast.mcmc.tempering import Replicas, Sizes, are_stuck
from zfree_fast.mcmc.weighted_sample import WeightedSample
from zfree_fast.optim.minibatch import late_share

from ..cases import KINDS, random_model, rngs, two_modes
from .cases import ENGINE, inner, leaning_magnet, marginals_of

POLES = np.array([[0.05], [0.95]]).repeat(16, axis=1)


@settings(max_examples=12)
@given(st.sampled_from(KINDS), rngs, st.sampled_from([3, 12, 15]))
def test_the_matching_shift_gives_the_marginals(kind, rng, width):
    model = random_model(rng, kind, width, 0.7)
    wanted = marginals_of(model, width, rng.normal(0, 0.3, width))
    shift = matching_shift(inner(model, kind), wanted, wanted[None], 0.3, 1 << 28, ENGINE, rng)
    np.testing.assert_allclose(marginals_of(model, width, shift), wanted, atol=0.02)


def test_the_matching_shift_brings_back_a_lost_mode(rng):
    model, wanted = leaning_magnet(lean=1), np.full(16, 0.3)
    assert marginals_of(model, 16).min() > 0.9999
    shift = matching_shift(inner(model), wanted, POLES, 0.1, 1 << 28, ENGINE, rng)
    np.testing.assert_allclose(marginals_of(model, 16, shift), wanted, atol=0.02)


@pytest.mark.parametrize("work", [1 << 18, 1 << 28], ids=["annealed", "exact"])
def test_a_weighted_sample_follows_a_tilt(rng, work):
    sample, shift = (
        WeightedSample(inner(leaning_magnet()), POLES, work, ENGINE, rng),
        np.full(16, -0.15),
    )
    np.testing.assert_allclose(
        sample.shares @ sample.states, marginals_of(leaning_magnet(), 16), atol=0.08
    )
    sample.tilt(shift)
    found = sample.shares @ sample.rao_blackwellised_means().average
    np.testing.assert_allclose(found, marginals_of(leaning_magnet(), 16, shift), atol=0.08)


@pytest.mark.parametrize("kind", KINDS)
def test_weighted_draws_have_the_models_marginals(rng, kind):
    model = random_model(rng, kind, 16, 0.8)
    states, logs = BitEnumeration(inner(model, kind), ENGINE).weighted_draws(40_000, 0.05, rng)
    np.testing.assert_allclose(softmax(logs) @ states, marginals_of(model, 16), atol=0.015)


def test_the_checks_tell_a_miss_from_monte_carlo_error(rng):
    model, marginals = inner(leaning_magnet()), marginals_of(leaning_magnet(), 16)
    assert misfit(model, marginals, POLES, 1000, ENGINE, rng) is None
    assert misfit(model, marginals - 0.06, POLES, 1000, ENGINE, rng) is not None
    assert worst_miss(model, marginals, POLES, ENGINE) is None
    column, own = worst_miss(model, marginals - 0.2 * (np.arange(16) == 5), POLES, ENGINE)
    assert (column, own) == (5, pytest.approx(marginals[5], abs=0.03))


@pytest.mark.parametrize(("coupling", "stuck"), [(0.1, False), (1.5, True)])
def test_chains_are_stuck_only_between_distant_modes(rng, coupling, stuck):
    X, marginals = two_modes(16), np.full(16, 0.3 if stuck else 0.5)
    assert are_stuck(inner(leaning_magnet(coupling)), X[:64], marginals, rng) == stuck


@pytest.mark.parametrize(("n_temperatures", "mixes"), [(1, False), (6, True)])
def test_replicas_carry_chains_between_modes(rng, n_temperatures, mixes):
    replicas, model = Replicas(np.zeros((1, 1, 16)), np.full(16, 0.5), ENGINE), leaning_magnet(1.0)
    replicas.resize(Sizes(1024, n_temperatures))
    replicas.step(inner(model), 400, rng, 0)
    expected = marginals_of(model, 16).mean() if mixes else 0
    assert replicas.states[:, 0, :16].mean() == pytest.approx(expected, abs=0.05)


def test_late_shares_make_a_plain_mean(rng):
    values, mean = rng.normal(size=100), 0.0
    for step, value in enumerate(values):
        mean += late_share(step, step + 1, 100) * (value - mean)
    assert mean == pytest.approx(values[70:].mean())


@pytest.mark.parametrize("kind", [BernoulliRBM, Ising])
@pytest.mark.parametrize("name", ["n_chains", "n_temperatures"])
def test_impossible_chains_are_refused(bits, kind, name):
    for value, error in (0, ValueError), ("many", ValueError), (10**12, MemoryError):
        with pytest.raises(error, match=name):
            kind(method="sml", **{name: value}).fit(bits)
