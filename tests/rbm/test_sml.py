"""The parts of an RBM's default SML."""

import numpy as np
import pytest

from zfree_fast import BernoulliRBM
from zfree_fast.energy.clusters import greatest_variance
from zfree_fast.kernels.device import CPU
from zfree_fast.rbm.distant_clusters import Damper, Spread
from zfree_fast.rbm.model import pad_layers

from ..cases import two_modes


def test_damping_whitens_only_the_stiff_direction(rng):
    centres, marginals = np.array([[0.0], [1.0]]).repeat(100, axis=1), np.full(100, 0.5)
    layers = pad_layers(np.zeros((100, 3)), np.zeros(100), np.zeros(3), np.float32, CPU)
    damper = Damper(Spread(centres, marginals), marginals, layers, 484, CPU)
    move = rng.normal(size=(100, 3))
    layers[0][:, :3] += move
    raised = damper.damp()[:3]
    undone = move.mean(axis=0) * (1 - 1 / 25)  # the clusters' variance along the diagonal is 25
    np.testing.assert_allclose(layers[0][:, :3], move - undone, atol=1e-5)
    np.testing.assert_allclose(raised, marginals.sum() * undone, atol=1e-4)
    near = Spread(centres[:, :16], marginals[:16])
    assert not Damper(near, marginals[:16], layers, 484, CPU).is_needed


def test_an_rbm_tempers_only_once_its_chains_stick(rng):
    tables = rng.random((2000, 20)) < 0.3, two_modes(20)
    fits = (BernoulliRBM(8, n_iter=2, random_state=0).fit(X) for X in tables)
    assert [fit._fitted.progress.hidden.shape for fit in fits] == [(16, 1, 8), (24, 6, 8)]


def test_the_greatest_variance_is_the_top_eigenvalue():
    X = two_modes(20)
    expected = np.linalg.eigvalsh(np.cov(X.T, bias=True))[-1]
    assert greatest_variance(X) == pytest.approx(expected, rel=1e-3)
    assert greatest_variance(np.ones((5, 3))) == 0


def test_rare_columns_are_learnt_at_the_default_rate(rng):
    topics = (rng.random((3000, 10)) < 0.04).repeat(4, axis=1)
    X = topics & (rng.random(topics.shape) < 0.7) | (rng.random(topics.shape) < 0.005)
    assert BernoulliRBM(16, random_state=0).fit(X).diagnose(X, random_state=0).pair_slope > 0.8
