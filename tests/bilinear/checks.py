"""Checks of the log-bilinear kernels against the slow reference, for either device."""

import numpy as np

from zfree_fast.bilinear.model import Embeddings, for_kernels
from zfree_fast.bilinear.predictions import Scorer
from zfree_fast.runtime.threads import Threads

from ..cases import assert_close, normal
from ..reference import bilinear as reference


def random_embeddings(rng, n_items, width, n_columns, scale=1.0):
    shapes = (n_items, width), n_items, (5, width), (n_columns, width)
    scales = scale / width**0.5, scale, 1, 1
    return Embeddings(
        *(normal(rng, *pair, np.float32) for pair in zip(scales, shapes, strict=True))
    )


def check_ranking(device, rng, parameters, ids, share):
    scorer = Scorer.of_contexts(for_kernels(parameters), np.int32(ids), Threads(1, device))
    log_p = reference.log_p(*parameters, ids)
    barred = rng.random(log_p.shape) < rng.choice([0, 0.3])
    barred[:, rng.integers(log_p.shape[1])] = False
    k = max(1, round(share * (~barred).sum(axis=1).min()))
    excluded = np.flatnonzero(barred).repeat(rng.integers(1, 3))
    best, found = scorer.best(k, excluded, normalise=True)
    scale, left = max(1, abs(log_p).max() / 10), np.where(barred, -np.inf, log_p)
    assert_close(np.take_along_axis(left, best, 1), -np.sort(-left)[:, :k], np.float32, scale)
    assert_close(found, np.exp(np.take_along_axis(left, best, 1)), np.float32, scale)
    assert (np.diff(np.sort(best)) > 0).all()
    same, scores = scorer.best(k, excluded, normalise=False)
    np.testing.assert_array_equal(same, best)
    assert (np.diff(best)[np.diff(scores) == 0] > 0).all()


def check_cosines(device, rng, parameters):
    table = np.float64(parameters.items)
    unit = table / np.maximum(np.linalg.norm(table, axis=1), 1e-30)[:, None]
    items = rng.integers(len(table), size=rng.integers(1, 9))
    scorer = Scorer.of_directions(for_kernels(parameters), items, Threads(1, device))
    best, found = scorer.best(3, np.empty(0, int), normalise=False)
    cosines = unit[items] @ unit.T
    assert_close(found, np.take_along_axis(cosines, best, 1), np.float32)
    assert_close(found, -np.sort(-cosines)[:, :3], np.float32)
