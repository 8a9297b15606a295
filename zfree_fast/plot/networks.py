"""A model's edges as a graph."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.spatial.distance import cdist

from ..inputs.labels import by_label, column_labels, fitted_labels
from ..inputs.parameters import numbers
from ..kernels.layout import Array
from .canvas import COLOURS, attribute, axes_or_new

_MOST_LABELS = 150
_MOST_ARRANGED = 1000  # Every pair of nodes repels, so the layout's cost is quadratic.
_LAYOUT_STEPS = 300
_UNSIGNED_COLOUR = 0.5, 0.5, 0.5, 1
_THINNEST, _WIDEST = 0.2, 5.0  # The lines' widths are in points.


def _arrange(strengths: Array) -> Array:
    """Place nodes so that edges pull by their strength, and near neighbours push each other off."""
    size = len(strengths)
    # A sunflower's spiral spaces the nodes about 1 apart, with no random numbers.
    angles = np.arange(size) * math.pi * (3 - math.sqrt(5))
    radii = np.sqrt(np.arange(size) / 3)
    points = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    springs = strengths / (strengths.sum(axis=1).mean() or 1)
    for progress in np.linspace(0, 1, _LAYOUT_STEPS, endpoint=False):
        distances = cdist(points, points).clip(1e-3)
        squares = distances * distances
        # A weak pull between all pairs keeps unconnected nodes from drifting away.
        pulls = springs + 0.1 / size - 0.3 / (squares * squares)
        np.fill_diagonal(pulls, 0)
        forces = pulls @ points - pulls.sum(axis=1, keepdims=True) * points
        step = math.sqrt(size) / 4 * (1 - progress) ** 3
        points += forces * (step / np.linalg.norm(forces, axis=1, keepdims=True).clip(1e-2))
    return points


def _read_positions(positions: ArrayLike | None, couplings: Any) -> Array:
    size = couplings.shape[0]
    if positions is None:
        if size > _MOST_ARRANGED:
            raise ValueError(
                f"The model has {size} columns, and at most {_MOST_ARRANGED} can be arranged. "
                "Pass positions=, or use plot.couplings."
            )
        return _arrange(np.abs(sparse.csr_array(couplings).toarray()))
    points = numbers(positions, "positions", 2)
    if points.shape != (size, 2) or not np.isfinite(points).all():
        raise ValueError(f"positions must hold a finite (x, y) for each of the {size} columns.")
    return points


def _styles(weights: Array) -> tuple[Array, Array]:
    """Return each line's colour and width."""
    shares = np.abs(weights) / np.abs(weights).max(initial=0)
    colours = COLOURS(0.5 + np.copysign(0.15 + 0.3 * np.sqrt(shares), weights))
    return colours, _THINNEST + (_WIDEST - _THINNEST) * shares


def network(
    model: Any,
    *,
    labels: Sequence[Any] | None = None,
    positions: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each edge as a line: red if positive, blue if negative, grey if neither, wide if strong.

    Parameters
    ----------
    model : fitted estimator
        An `IsingLasso`, a `MixedLasso`, a `GaussianMRF` or an `Ising`.
    labels : sequence, optional
        The columns' names, shown if there are at most 150. The default is as for `edge_list`.
    positions : array-like of shape (n_features, 2), optional
        Where to put each column. The default, for up to 1,000 columns, draws strongly coupled ones
        together, and is the same at each call.
    ax : Axes, optional
        Where to draw.
    """
    attribute(model, "edge_list")  # This raises unless the model is a fitted network.
    couplings = model._current_fit().network()
    size = couplings.shape[0]
    positions = by_label(positions, fitted_labels(model), "positions", "the model's columns")
    names = column_labels(fitted_labels(model), labels, size)
    points = _read_positions(positions, couplings)
    edges = model.edge_list(range(size))[::-1]  # The strongest are drawn last, and so on top.
    ends = np.column_stack([edges.source, edges.target]).astype(int)
    weights = edges.weight
    colours, widths = _styles(weights)
    if hasattr(model, "signs_"):
        colours[model.signs_[*ends.T] == 0] = _UNSIGNED_COLOUR
    lines = LineCollection(list(points[ends]), colors=colours, linewidths=widths, zorder=1)
    ax = axes_or_new(ax)
    ax.add_collection(lines)
    x, y = points.T
    ax.scatter(x, y, s=min(80, 3000 / size), facecolor="white", edgecolor="0.2", zorder=2)
    text: dict[str, Any] = {
        "fontsize": min(10, 55 / math.sqrt(size)),
        "path_effects": [withStroke(linewidth=2, foreground="white")],
        "horizontalalignment": "center",
        "parse_math": False,
        "usetex": False,
    }
    if size <= _MOST_LABELS:
        for name, point in zip(names, points, strict=True):
            ax.annotate(str(name), point, (0, 0.9), textcoords="offset fontsize", **text)
    if len(edges):
        keys = [
            Line2D([], [], color=colours[k], linewidth=widths[k], label=f"{weights[k]:+.2g}")
            for k in dict.fromkeys([weights.argmax(), weights.argmin()])
        ]
        ax.legend(
            handles=keys,
            title="coupling" if hasattr(model, "couplings_") else "weight",
            loc="upper left",
            bbox_to_anchor=(1, 1),
        )
    ax.margins(0.08)
    ax.set_axis_off()
    return ax
