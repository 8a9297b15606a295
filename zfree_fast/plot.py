"""Pictures of fitted models. It needs the ``plot`` extra.

Each function draws on ``ax``, or on a new figure, and returns the ``Axes``.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from .data.blocks import read_pair
from .estimators.arguments import whole
from .kernels.layout import Array

try:
    from matplotlib import colormaps, pyplot
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("zfree_fast.plot needs matplotlib: pip install '.[plot]'.") from error

__all__ = ["couplings", "filters", "loss_curves"]

_COLOURS = colormaps["RdBu_r"].with_extremes(bad="0.35")  # red is positive, and gaps are grey
_MOST_LABELS = 60
_MOST_CELLS = 2000  # along the side of a matrix


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _attribute(model: Any, name: str) -> Any:
    check_is_fitted(model)
    if not hasattr(model, name):
        raise ValueError(
            f"This plot shows {name}, which this {type(model).__name__} does not have."
        )
    return getattr(model, name)


def _signed_image(ax: Axes, values: Array, label: str, **options: Any) -> None:
    limit = float(np.nanmax(np.abs(values))) or 1.0
    image = ax.imshow(values, cmap=_COLOURS, vmin=-limit, vmax=limit, **options)
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=label)


def filters(
    model: Any, shape: tuple[int, int] | None = None, *, n_filters: int = 64, ax: Axes | None = None
) -> Axes:
    """Draw the rows of ``components_`` as a grid of images on one scale, the strongest first.

    Parameters
    ----------
    model : fitted estimator
        Such as a `BernoulliRBM`.
    shape : (int, int), optional
        An image's height and width. The default is a square.
    n_filters : int, default=64
        The most to draw.
    ax : Axes, optional
        Where to draw.
    """
    whole(1).check("n_filters", n_filters)
    weights = np.asarray(_attribute(model, "components_"))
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
    ax = _axes(ax)
    _signed_image(ax, np.pad(grid, (0, 1), constant_values=np.nan), "weight")
    ax.set(xticks=[], yticks=[], title=f"{len(shown)} of {len(weights)} filters, strongest first")
    return ax


def _strongest_by_cell(matrix: Any, step: int) -> Array:
    """Shrink a matrix, keeping the entry of greatest magnitude in each step-by-step square."""
    rows, columns, values = sparse.find(matrix)
    highs, lows = np.zeros((2, *[math.ceil(matrix.shape[0] / step)] * 2))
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
        The columns' names, shown if there are at most 60. The default is ``feature_names_in_``.
    ax : Axes, optional
        Where to draw.
    """
    matrix = _attribute(model, "couplings_")
    size = matrix.shape[0]
    names = getattr(model, "feature_names_in_", None) if labels is None else labels
    if names is not None and len(names) != size:
        raise ValueError(f"There are {len(names)} labels, but the model has {size} columns.")
    ax, cells = _axes(ax), _strongest_by_cell(matrix, math.ceil(size / _MOST_CELLS))
    _signed_image(ax, cells, "coupling", extent=(-0.5, size - 0.5, size - 0.5, -0.5))
    for axis, rotation in (ax.xaxis, 90), (ax.yaxis, 0):
        if names is None or size > _MOST_LABELS:
            axis.set_major_locator(MaxNLocator(integer=True))
        else:
            style = {"rotation": rotation, "fontsize": min(10, 260 / size)}
            axis.set_ticks(range(size), map(str, names), parse_math=False, usetex=False, **style)
    return ax


def loss_curves(models: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each model's ``loss_curve_``. Different methods record different losses.

    Parameters
    ----------
    models : fitted estimator, or a list or dict of them
        A dict's keys label the curves. Otherwise the methods do.
    ax : Axes, optional
        Where to draw.
    """
    if isinstance(models, Mapping):
        pairs = [(str(name), model) for name, model in models.items()]
    else:
        listed = models if isinstance(models, Sequence) else [models]
        pairs = [(getattr(model, "method", type(model).__name__), model) for model in listed]
    curves = [_attribute(model, "loss_curve_") for _, model in pairs]
    ax = _axes(ax)
    lines = [
        ax.plot(range(1, len(curve) + 1), curve, marker="." if len(curve) < 30 else "")[0]
        for curve in curves
    ]
    for line, (name, _) in zip(lines, pairs, strict=True):
        line.set_label(name)
    named = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    legend = ax.legend(named, [""] * len(named))  # it would drop a label with a leading underscore
    for text, line in zip(legend.get_texts(), named, strict=True):
        text.set(text=line.get_label(), parse_math=False, usetex=False)
    units = {"iteration" if getattr(m, "solver_", "") == "lbfgs" else "epoch" for _, m in pairs}
    ax.set(xlabel=" or ".join(sorted(units)), ylabel="loss per row")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax
