"""The parts of an RBM's default SML."""

import numpy as np

from zfree_fast import BernoulliRBM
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
