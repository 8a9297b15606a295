"""The alias sampler."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from zfree_fast import AliasSampler
from zfree_fast.kernels.nce.alias import MASS_BITS, draw_items

from ..cases import keys, rngs, sizes
from ..reference.bilinear import alias_draws


@given(rngs, sizes(300), st.sampled_from([0, 1, 100]), st.sampled_from([0, 0.5]))
def test_the_table_holds_exactly_the_stated_probabilities(rng, size, spread, zeros):
    q = np.exp(rng.normal(0, spread, size)) * ((rng.random(size) >= zeros) | (np.arange(size) == 0))
    noise = AliasSampler(q)
    columns = len(noise._table)
    masses, (thresholds, aliases) = np.zeros(columns, np.int64), np.divmod(noise._table, columns)
    np.add.at(masses, aliases, (1 << MASS_BITS) // columns - thresholds)
    masses += thresholds
    assert not masses[size:].any()
    np.testing.assert_allclose(np.exp(noise.log_q), masses[:size] / 2**MASS_BITS, rtol=1e-14)
    np.testing.assert_allclose(np.exp(noise.log_q), q / q.sum(), rtol=1e-12, atol=1e-18)
    np.testing.assert_array_equal(noise.log_q > -np.inf, q > 0)


@given(rngs, sizes(40), sizes(600), keys, st.integers(0, 2**40), st.integers(0, 100))
def test_draws_match_the_reference(rng, size, count, key, step, stream):
    table, out = AliasSampler(rng.random(size))._table, np.empty(count, np.int64)
    draw_items(table, key, step, stream, out)
    np.testing.assert_array_equal(out, alias_draws(table, key, step, stream, count))


def test_pairs_of_draws_follow_q():
    noise = AliasSampler.unigram([100, 0, 25, 4, 1], power=0.5)
    q = np.array([10, 0, 5, 2, 1]) / 18
    np.testing.assert_allclose(np.exp(noise.log_q), q)
    draws = noise.sample((200_000, 32), 0)
    assert 1 not in draws
    for other in 1, 16:  # a neighbouring counter, and the same counter's other half
        counts, both = np.bincount(5 * draws[:, 0] + draws[:, other]), np.outer(q, q).ravel()
        assert stats.chisquare(counts[both > 0], len(draws) * both[both > 0]).pvalue > 0.001


def test_a_seed_repeats_and_a_generator_moves_on(rng):
    noise = pickle.loads(pickle.dumps(AliasSampler.uniform(1000)))
    np.testing.assert_allclose(noise.log_q, -np.log(1000))
    np.testing.assert_array_equal(noise.sample(9, 1), noise.sample(9, np.random.RandomState(1)))
    assert (noise.sample(9, rng) != noise.sample(9, rng)).any()
    with pytest.raises(ValueError, match="read-only"):
        noise.log_q[0] = 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: AliasSampler([1, -1]), r"q\[1\] is -1"),
        (lambda: AliasSampler([np.nan]), r"q\[0\] is nan"),
        (lambda: AliasSampler([0, 0]), "no positive entry"),
        (lambda: AliasSampler([]), "no positive entry"),
        (lambda: AliasSampler([[1]]), r"shape is \(1, 1\)"),
        (lambda: AliasSampler.uniform(0), "n_items must be"),
        (lambda: AliasSampler.unigram([1], power=-1), "power must be"),
    ],
)
def test_bad_noise_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
