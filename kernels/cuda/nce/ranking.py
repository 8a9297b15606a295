"""Each query's best items, by cuBLAS and a sort."""

import numpy as np

from ...layout import Array
from ..arrays import xp
from .softmax import log_softmax


def best_items(
    table: Array,
    bias: Array,
    queries: Array,
    excluded: Array,
    items: Array,
    scores: Array,
    normalisers: Array,
) -> bool:
    """Do the CPU's `best_items`."""
    every = queries @ table.T
    if len(bias):
        every += bias
    else:
        every /= xp.maximum(xp.sqrt((table * table).sum(axis=1)), 1e-30)
    if not xp.isfinite(every).all():
        return False
    if len(normalisers):
        normalisers[:] = every.max(axis=1) - log_softmax(every).max(axis=1)
    every.reshape(-1)[excluded] = -np.inf
    k = items.shape[1]
    items[:] = every.argmax(axis=1)[:, None] if k == 1 else xp.argsort(-every, kind="stable")[:, :k]
    scores[:] = xp.take_along_axis(every, items, 1)
    return True
