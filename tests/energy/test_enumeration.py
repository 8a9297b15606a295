"""Exact draws of bits, from a list of the states and by extending prefixes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from zfree_fast import BernoulliRBM, Ising
from zfree_fast.energy import enumeration
from zfree_fast.runtime.rows import to_bits

from ..cases import keys, rngs


@given(rng=rngs, key=keys, size=st.integers(1, 300), scale=st.sampled_from([0, 1, 1000]))
def test_a_list_of_weights(rng, key, size, scale):
    logs = scale * rng.normal(size=size)
    assert enumeration.log_total(logs) == pytest.approx(logsumexp(logs))
    found = enumeration.picks(logs, 50, np.random.default_rng(key))
    expected = np.random.default_rng(key).choice(size, 50, p=softmax(logs))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("most_listed", [0, 1 << 20])
@pytest.mark.parametrize("n_hidden", [0, 5, 20])
def test_draws_have_the_models_moments(rng, n_hidden, most_listed, monkeypatch):
    monkeypatch.setattr(enumeration, "_MOST_LISTED", most_listed)
    upper, fields = np.triu(rng.normal(0, 0.5, (14, 14)), 1), rng.normal(size=14)
    model = Ising.from_parameters(upper + upper.T, fields)
    if n_hidden:
        weights = rng.normal(0, 0.5, (n_hidden, 14))
        model = BernoulliRBM.from_parameters(weights, fields, np.zeros(n_hidden))
    states, draws = 1.0 * to_bits(np.arange(1 << 14), 14), 1.0 * model.sample(40_000, 0)
    expected = states.T * softmax(-model.energy(states)) @ states
    np.testing.assert_allclose(draws.T @ draws / len(draws), expected, atol=0.012)
