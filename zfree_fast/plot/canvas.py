"""What every plot shares."""

from typing import Any

import numpy as np
from matplotlib import colormaps, pyplot
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from ..kernels.layout import Array

COLOURS = colormaps["RdBu_r"].with_extremes(bad="0.35")  # Red is positive, and NaN is grey.


def axes_or_new(ax: Axes | None) -> Axes:
    """Return ``ax``, or a new figure's."""
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def attribute(model: Any, name: str) -> Any:
    """Return what a plot needs from a fitted model, or say that it has none."""
    check_is_fitted(model)
    if not hasattr(model, name):
        raise ValueError(
            f"This plot shows {name}, which this {type(model).__name__} does not have."
        )
    return getattr(model, name)


def signed_image(ax: Axes, values: Array, label: str, **options: Any) -> None:
    """Draw a matrix with white at zero, and its colour bar."""
    limit = float(np.nanmax(np.abs(values))) or 1.0
    image = ax.imshow(values, cmap=COLOURS, vmin=-limit, vmax=limit, **options)
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=label)
