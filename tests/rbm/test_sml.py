"""The parts of an RBM's default SML."""

import numpy as np
import pytest

from zfree_fast import BernoulliRBM
from zfree_fast.energy.clusters import cluster
from zfree_fast.kernels.device import CPU
from zfree_fast.rbm.damping import Damper, Spread
from zfree_fast.rbm.model import RBM, pad_layers
from zfree_fast.rbm.spurious_modes import ModeSearch
from zfree_fast.runtime.rows import Rows

from ..cases import two_modes
from ..mcmc.cases import ENGINE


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


@pytest.mark.parametrize(
    ("has_data", "lead", "found"),
    [(False, 0, True), (False, -40, False), (True, 0, False), (True, 40, True)],
)
def test_the_search_reports_a_mode_by_its_weight_and_its_data(has_data, lead, found, rng):
    """The chains are all off, and the mode that is all on leads theirs by some nats."""
    width, units, on = 128, 8, np.arange(200)[:, None] % 2 * has_data
    X = on ^ (rng.random((200, width)) < 0.02)
    layers = np.ones((units, width)), np.full(width, -units / 2), np.full(units, lead / units - 64)
    model = RBM.from_components(*layers, CPU, np.float32)
    finder = ModeSearch(Rows(X), cluster(X), X.mean(axis=0), ENGINE)
    chains = np.zeros((24, units), np.float32)
    states = np.vstack([finder.search(model, chains, rng) for _ in range(5)])
    assert (len(states) > 0, states.all()) == (found, True)


def test_an_rbm_tempers_only_once_its_chains_stick(rng):
    tables = rng.random((2000, 20)) < 0.3, two_modes(20)
    fits = (BernoulliRBM(8, n_iter=2, random_state=0).fit(X) for X in tables)
    assert [fit._fitted.progress.hidden.shape for fit in fits] == [(16, 1, 8), (24, 6, 8)]
