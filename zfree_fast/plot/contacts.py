"""Predicted contacts between the columns of an alignment."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ..base.arguments import whole
from ..kernels.layout import Array
from .canvas import attribute, axes_or_new

_BLUE = "#1f5fa8"
_ORANGE = "#e66101"
_GREY = "0.82"


def _read_contacts(contacts: ArrayLike, size: int) -> Array:
    known = np.asarray(contacts)
    if known.shape != (size, size) or not np.isin(known, (0, 1)).all():
        raise ValueError(
            f"contacts must be a boolean matrix of shape {(size, size)}, such as distances < 8, "
            f"but it has shape {known.shape} and dtype {known.dtype}."
        )
    return (known != 0) | (known.T != 0)


def contact_map(
    model: Any,
    *,
    n_pairs: int | None = None,
    min_separation: int = 6,
    contacts: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the pairs with the highest ``contact_scores()``, at their ``positions_``.

    Parameters
    ----------
    model : fitted estimator
        A `Potts`.
    n_pairs : int, optional
        How many to draw. The default is the number of columns.
    min_separation : int, default=6
        Pairs nearer than this along the sequence are left out, since they are always close.
    contacts : array-like of shape (L, L), optional
        True where two columns are known to be in contact. These are drawn in grey, and each
        predicted pair is coloured by whether it is one of them.
    ax : Axes, optional
        Where to draw.
    """
    whole(1).or_else(None).check("n_pairs", n_pairs)
    whole(1).check("min_separation", min_separation)
    scores = attribute(model, "contact_scores")()
    positions = np.asarray(model.positions_)
    pairs = np.argwhere(np.triu(abs(positions - positions[:, None]) >= min_separation))
    if not len(pairs):
        raise ValueError(
            f"No two of the {len(scores)} columns are {min_separation} apart. Lower min_separation."
        )
    known = None if contacts is None else _read_contacts(contacts, len(scores))
    pairs = pairs[np.argsort(-scores[*pairs.T], kind="stable")[: n_pairs or len(scores)]]
    ax = axes_or_new(ax)
    ends = positions.min() - 0.5, positions.max() + 0.5
    title = f"Top {len(pairs)} pairs, at least {min_separation} apart"
    by_colour = {_BLUE: pairs}
    if known is not None:
        right = known[*pairs.T]
        title += f": {right.sum()} in contact"
        by_colour = {_BLUE: pairs[right], _ORANGE: pairs[~right]}
        square = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]) / 2
        cells = positions[np.argwhere(known)][:, None] + square
        ax.add_collection(PolyCollection(list(cells), facecolors=_GREY, antialiased=False))
        keys = [
            Line2D([], [], color=_GREY, marker="s", linestyle="", label="contact"),
            Line2D([], [], color=_BLUE, marker="o", linestyle="", label="predicted, true"),
            Line2D([], [], color=_ORANGE, marker="o", linestyle="", label="predicted, false"),
        ]
        ax.legend(handles=keys, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for colour, group in by_colour.items():
        x, y = positions[np.concatenate([group, group[:, ::-1]])].T
        ax.scatter(x, y, s=np.clip(250 / (ends[1] - ends[0]), 2, 10) ** 2, c=colour, linewidths=0)
    ax.plot(ends, ends, color="0.6", linewidth=0.6)
    ax.set(xlim=ends, ylim=ends[::-1], aspect="equal", title=title)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_label_text("position")
        axis.set_major_locator(MaxNLocator(integer=True))
    return ax
