"""Energies, their gradients and Gibbs chains."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from zfree_fast import BernoulliRBM, Ising
from zfree_fast.ising.model import from_matrix
from zfree_fast.kernels.bits.links import PSEUDOLIKELIHOOD
from zfree_fast.kernels.device import CPU
from zfree_fast.objectives.bit_flips import BitFlips
from zfree_fast.rbm.model import RBM

from ..cases import (
    KINDS,
    assert_close,
    assert_gradients,
    dtypes,
    keys,
    parameters,
    random_ising,
    random_rbm,
    rngs,
    sizes,
)
from ..reference import chains
from ..reference import models as reference
from .checks import assert_same_chains, check_exchange, check_tempering

containers = st.sampled_from([np.asarray, sparse.csr_array])


@pytest.mark.parametrize(("n_chains", "n_wrong"), [(1, 1), (3, 1), (40, 2)])
def test_wrong_chains_are_noticed(n_chains, n_wrong):
    wrong = np.arange(n_chains)[:, None] < n_wrong
    with pytest.raises(AssertionError):
        assert_same_chains(wrong, np.zeros_like(wrong), np.float32)


def test_an_unknown_link_is_refused():
    with pytest.raises(ValueError, match="no link 2"):
        BitFlips(2, power=1, pace=1)


@given(rngs, sizes(140), sizes(70), dtypes, containers, keys, st.integers(0, 3))
def test_ising_matches_reference(rng, rows, width, dtype, container, key, n_steps):
    slow, X = random_ising(rng, width, 1, dtype, density=0.5), rng.random((rows, width)) < 0.4
    couplings, fields = parameters(slow, dtype)
    model, weights = from_matrix(container(couplings), fields), rng.normal(size=rows)
    assert_close(model.energy(X), -slow.log_p(1.0 * X), dtype)
    assert_gradients(
        model, model.energy_gradient(X, weights), slow.log_p_gradient(X, -weights), dtype
    )
    expected = chains.ising_gibbs(slow, X, key, n_steps, 128)
    assert_same_chains(model.gibbs(X, key, n_steps, 128), expected, dtype)


@given(rngs, st.tuples(sizes(40), sizes(140), sizes(140)), dtypes, keys, st.integers(0, 3))
def test_rbm_matches_reference(rng, shape, dtype, key, n_steps):
    rows, width, n_hidden = shape
    slow, weights = random_rbm(rng, width, n_hidden, 0.5, dtype), rng.normal(size=rows)
    X = rng.choice([0, 0, 1, 0.25, 0.5, 0.875], (rows, width))
    model = RBM.from_components(*parameters(slow, dtype))
    assert_close(model.hidden_means(X), slow.hidden_means(X), dtype)
    assert_close(model.energy(X), -slow.log_p(X), dtype)
    expected = reference.flip_losses(slow, "pseudolikelihood", X)
    assert_close(model.flip_losses(PSEUDOLIKELIHOOD, X), expected, dtype)
    assert_gradients(
        model, model.energy_gradient(X, weights), slow.log_p_gradient(X, -weights), dtype
    )
    expected = chains.rbm_gibbs(slow, X, key, n_steps, 12)
    assert_same_chains(model.gibbs(X, key, n_steps, 12), expected, dtype)


@pytest.mark.parametrize("kind", KINDS)
@given(rng=rngs, shape=st.tuples(sizes(150), sizes(70), sizes(70)), dtype=dtypes, key=keys)
def test_tempering_matches_reference(kind, rng, shape, dtype, key):
    check_tempering(CPU, kind, rng, shape, dtype, key)


@pytest.mark.parametrize("kind", KINDS)
@given(rng=rngs, shape=st.tuples(sizes(70), sizes(70), sizes(70)), dtype=dtypes, key=keys)
def test_exchange_matches_reference(kind, rng, shape, dtype, key):
    check_exchange(CPU, kind, rng, shape, dtype, key)


@pytest.mark.parametrize("kind", ["dense", "sparse", "rbm32", "rbm64"])
def test_chains_reach_the_exact_distribution(rng, kind):
    if kind.startswith("rbm"):
        slow = random_rbm(rng, 5, 3, 1, np.float32)
        model = BernoulliRBM.from_parameters(*parameters(slow, f"float{kind[3:]}"), random_state=0)
    else:
        slow = random_ising(rng, 5, 1, density=0.7)
        couplings = sparse.csr_array(slow.couplings) if kind == "sparse" else slow.couplings
        model = Ising.from_parameters(couplings, slow.fields, random_state=0)
    draws = model.gibbs(np.zeros((50_000, 5)), n_steps=30)
    counts, expected = reference.frequencies(draws), reference.probabilities(slow, 5)
    assert stats.chisquare(len(draws) * counts, len(draws) * expected).pvalue > 0.001
