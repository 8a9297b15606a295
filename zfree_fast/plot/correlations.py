"""How well a Potts model's draws keep the data's correlations."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from .canvas import attribute, axes_or_new

_DRAWS, _POINTS = 10_000, 20_000


def correlations(
    model: Any,
    X: Any,
    draws: Any = None,
    *,
    sample_weight: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the connected two-site frequencies of a model's draws against those of the data.

    A point is a state of one column with a state of another. The title gives the Pearson
    correlation and the slope, over all of them. A model that generates well has both near 1.

    Parameters
    ----------
    model : fitted estimator
        A `Potts`.
    X : table, list of str or Alignment
        The data, which are reweighted as in ``fit``.
    draws : table or list of str, optional
        The default is ``model.sample(10_000)``.
    sample_weight : array-like of shape (n_samples,), optional
        How many times each row of ``X`` counts.
    ax : Axes, optional
        Where to draw.
    """
    connected = attribute(model, "connected_frequencies")
    data = connected(X, sample_weight=sample_weight)
    if not data.size or not np.ptp(data):
        raise ValueError("X has no correlations to compare with. It needs two columns that vary.")
    own = connected(model.sample(_DRAWS) if draws is None else draws, reweight=False)
    (variance, covariance), (_, own_variance) = np.cov(data, own)
    pearson = covariance / np.sqrt(variance * own_variance) if own_variance else 0.0
    sizes, half = np.maximum(abs(data), abs(own)), _POINTS // 2
    shown = np.arange(0, len(data), -(-len(data) // half))  # the crowd near zero is thinned
    shown = np.union1d(shown, np.argpartition(-sizes, min(half, len(data)) - 1)[:half])
    ax = axes_or_new(ax)
    ax.axline((0, 0), slope=1, color="0.6", linewidth=0.6)
    ax.scatter(data[shown], own[shown], s=6, alpha=0.5, linewidths=0, rasterized=True)
    ax.set_title(f"Pearson {pearson:.3f}, slope {covariance / variance:.2f}")
    ax.set(xlabel="connected frequency in the data", ylabel="in the draws", aspect="equal")
    return ax
