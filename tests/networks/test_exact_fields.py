"""The fields that give a small network the data's marginals."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from zfree_fast.networks.exact_fields import exact_fields

from ..cases import rngs
from ..reference import models as reference


@given(rngs, st.integers(2, 11), st.sampled_from([0.1, 1, 4, 10]))
def test_exact_fields_give_the_marginals(rng, width, scale):
    upper, marginals = (
        np.triu(rng.normal(0, scale, (width, width)), 1),
        rng.uniform(0.01, 0.99, width),
    )
    sample = rng.random((rng.integers(1, 50), width)) < marginals
    fields = exact_fields(upper + upper.T, rng.normal(0, scale, width), marginals, sample)
    states = reference.all_states(width).astype(float)
    chances = softmax(states @ fields + (states @ upper * states).sum(axis=1))
    np.testing.assert_allclose(chances @ states, marginals, atol=1e-3)
