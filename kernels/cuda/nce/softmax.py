"""Exact normalisation and ranking of rows of scores. The sums are float64."""

import numpy as np

from ...layout import Array
from ..arrays import xp


def log_normalisers(scores: Array, out: Array) -> None:
    """Write each row's log-sum-exp. Its padding must be minus infinity."""
    tops = scores.max(axis=1).astype(np.float64)
    out[:] = tops + xp.log(xp.exp(scores - tops[:, None]).sum(axis=1))


def normalise(scores: Array, normalisers: Array, as_logs: bool, out: Array) -> None:
    """Write the probabilities, or their logs, to an unpadded matrix."""
    xp.subtract(scores[:, : out.shape[1]], normalisers[:, None], out=out)
    if not as_logs:
        xp.exp(out, out=out)


def best_columns(scores: Array, out: Array) -> None:
    """Write each row's highest-scoring columns, best first. Of two equal, the earlier wins."""
    if out.shape[1] == 1:
        out[:, 0] = scores.argmax(axis=1)
    else:
        out[:] = xp.argsort(-scores, axis=1, kind="stable")[:, : out.shape[1]]
