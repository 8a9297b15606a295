"""The clusters from which annealing starts."""

import numpy as np
import pytest

from zfree_fast.energy.clusters import cluster, some_rows
from zfree_fast.runtime.rows import Rows

from ..cases import two_modes


def test_clusters_cover_a_small_mode_and_follow_the_weights():
    X = two_modes(40)
    on = X.mean(axis=1) > 0.5
    for weights, found in (None, True), (np.where(on, 0.05, 1), True), (1.0 * ~on, False):
        means = cluster(some_rows(Rows(X, weights))).mean(axis=1)
        assert (means.max() > 0.7, means.min() < 0.2) == (found, True)


@pytest.mark.parametrize("seed", range(12))
def test_each_of_many_modes_gets_a_centre(seed):
    rng = np.random.default_rng(seed)
    patterns = rng.random((20, 400)) < 0.5
    centres = cluster(patterns.repeat(30, axis=0) ^ (rng.random((600, 400)) < 0.04))
    assert abs(centres[:, None] - patterns).mean(axis=2).min(axis=0).max() < 0.15
