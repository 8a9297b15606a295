"""A model's weights as images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import sparse

from ..base.arguments import whole
from ..inputs.labels import column_labels, fitted_labels, own_labels
from ..inputs.subsets import read_pair
from ..kernels.layout import Array
from .canvas import AS_TEXT, attribute, axes_or_new, signed_image

_MOST_LABELS = 60
_MOST_CELLS_A_SIDE = 2000


def filters(
    model: Any, shape: tuple[int, int] | None = None, *, n_filters: int = 64, ax: Axes | None = None
) -> Axes:
    """Draw the rows of ``components_`` as a grid of images on one scale, the strongest first.

    Parameters
    ----------
    model : fitted estimator
        Such as a `BernoulliRBM`.
    shape : (int, int), optional
        An image's height and width. The default is a square, or states by columns for categories.
    n_filters : int, default=64
        The most to draw.
    ax : Axes, optional
        Where to draw.
    """
    whole(1).check("n_filters", n_filters)
    weights = np.asarray(attribute(model, "components_"))
    if weights.ndim == 3:  # A categorical unit is drawn as states by columns.
        shape = weights.shape[:0:-1] if shape is None else shape
        weights = weights.transpose(0, 2, 1).reshape(len(weights), -1)
    size = weights.shape[1]
    height, width = read_pair(math.isqrt(size) if shape is None else shape, "shape")
    if height * width != size:
        raise ValueError(
            f"A filter has {size} weights, which do not fill an image of {height} x {width}. "
            f"Pass shape=(height, width), such as (1, {size})."
        )
    shown = weights[np.argsort(-np.linalg.norm(weights, axis=1), kind="stable")[:n_filters]]
    across = min(len(shown), math.ceil(math.sqrt(len(shown) * (height + 1) / (width + 1))))
    down = math.ceil(len(shown) / across)
    tiles = np.full((down * across, height + 1, width + 1), np.nan)
    tiles[: len(shown), 1:, 1:] = shown.reshape(-1, height, width)
    grid = np.block([list(row) for row in np.split(tiles, down)])
    ax = axes_or_new(ax)
    signed_image(ax, np.pad(grid, (0, 1), constant_values=np.nan), "weight")
    ax.set(xticks=[], yticks=[], title=f"{len(shown)} of {len(weights)} filters, strongest first")
    return ax


def _strongest_by_cell(matrix: Any, step: int) -> Array:
    """Shrink a matrix, keeping the entry of greatest magnitude in each step-by-step square."""
    rows, columns, values = sparse.find(matrix)
    side = math.ceil(matrix.shape[0] / step)
    highs, lows = np.zeros((2, side, side))
    np.maximum.at(highs, (rows // step, columns // step), values)
    np.minimum.at(lows, (rows // step, columns // step), values)
    return np.where(highs >= -lows, highs, lows)


def couplings(model: Any, *, labels: Sequence[Any] | None = None, ax: Axes | None = None) -> Axes:
    """Draw ``couplings_`` as a heat map.

    Past 2,000 columns, each cell shows the strongest of the couplings that it covers.

    Parameters
    ----------
    model : fitted estimator
        Such as an `Ising`.
    labels : sequence, optional
        The columns' names, shown if there are at most 60. The default is the fitted table's.
    ax : Axes, optional
        Where to draw.
    """
    matrix = attribute(model, "couplings_")
    if matrix.ndim != 2:
        raise ValueError(
            f"This plot shows one coupling for each pair, but this {type(model).__name__} has a "
            "table of them. Use plot.contact_map, or draw the model's contact_scores()."
        )
    size = matrix.shape[0]
    unnamed = labels is None and own_labels(fitted_labels(model)) is None
    names = None if unnamed else column_labels(fitted_labels(model), labels, size)
    ax = axes_or_new(ax)
    cells = _strongest_by_cell(matrix, math.ceil(size / _MOST_CELLS_A_SIDE))
    signed_image(ax, cells, "coupling", extent=(-0.5, size - 0.5, size - 0.5, -0.5))
    for axis, rotation in (ax.xaxis, 90), (ax.yaxis, 0):
        if names is None or size > _MOST_LABELS:
            axis.set_major_locator(MaxNLocator(integer=True))
        else:
            style = {"rotation": rotation, "fontsize": min(10, 260 / size)}
            axis.set_ticks(range(size), map(str, names), **AS_TEXT, **style)
    return ax
