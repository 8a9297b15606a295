"""The exact softmax of ``queries @ table.T + bias``, by cuBLAS. The sums are float64."""

import numpy as np

from ...layout import Array
from ..arrays import xp


def log_softmax(scores: Array) -> Array:
    """Return each row's log-probabilities, as float64."""
    shifted = scores - scores.max(axis=1).astype(np.float64)[:, None]
    shifted -= xp.log(xp.exp(shifted).sum(axis=1))[:, None]
    return shifted


def distributions(table: Array, bias: Array, queries: Array, as_logs: bool, out: Array) -> bool:
    """Do the CPU's `distributions`."""
    scores = queries @ table.T + bias
    if not xp.isfinite(scores).all():
        return False
    out[:] = log_softmax(scores)
    if not as_logs:
        xp.exp(out, out=out)
    return True


def log_probabilities(table: Array, bias: Array, queries: Array, items: Array, out: Array) -> bool:
    """Do the CPU's `log_probabilities`."""
    scores = queries @ table.T + bias
    if not xp.isfinite(scores).all():
        return False
    out[:] = xp.take_along_axis(log_softmax(scores), items[:, None], 1)[:, 0]
    return True
