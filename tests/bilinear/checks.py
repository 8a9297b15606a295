"""Checks of the log-bilinear kernels against the slow reference, for either device."""

import numpy as np
from scipy import sparse

from zfree_fast.bilinear.model import Embeddings, Ranker, queries_of

from ..cases import assert_close, normal
from ..reference import bilinear as reference


def random_embeddings(rng, n_items, width, n_columns, scale=1.0):
    shapes = (n_items, width), n_items, (5, width), (n_columns, width)
    scales = scale / width**0.5, scale, 1, 1
    return Embeddings(
        *(normal(rng, *pair, np.float32) for pair in zip(scales, shapes, strict=True))
    )


def check_ranking(device, rng, parameters, ids, share):
    ranker, log_p = (
        Ranker(parameters.items, parameters.bias, device),
        reference.log_p(*parameters, ids),
    )
    barred = rng.random(log_p.shape) < rng.choice([0, 0.3])
    barred[:, rng.integers(log_p.shape[1])] = False
    k, queries = max(1, round(share * (~barred).sum(axis=1).min())), queries_of(parameters, ids)
    queries = queries[:, : parameters.items.shape[1]]
    best, found = ranker.best(queries, sparse.csr_array(barred), k, normalise=True)
    scale, left = max(1, abs(log_p).max() / 10), np.where(barred, -np.inf, log_p)
    assert_close(found, np.take_along_axis(left, best, 1), np.float32, scale)
    assert_close(found, -np.sort(-left)[:, :k], np.float32, scale)
    assert (np.diff(np.sort(best)) > 0).all()
    assert (np.diff(best)[np.diff(found) == 0] > 0).all()
