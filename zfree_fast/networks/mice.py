"""Drawing the missing answers of mixed columns, by chained equations on one covariance matrix.

A category is drawn by linear discriminant analysis. A number is copied from a row whose linear
prediction is near its own, which is predictive mean matching, and so is always a possible answer.
"""

import numpy as np

from ..kernels.layout import Array
from ..mcmc.stochastic_em import Round
from ..runtime.rows import Rows

_DONORS = 5
_RIDGE = 0.1  # rows of independent columns that are added, for each predictor


def by_matching(are_categories: Array, rng: np.random.Generator) -> Round:
    """Return the round for rows of numbers and codes."""

    def run(rows: Rows, missing: Array) -> None:
        values, shares = rows.table, np.asarray(rows.weights) / rows.total_weight
        levels = [
            np.unique(x) if flag else None for x, flag in zip(values.T, are_categories, strict=True)
        ]
        blocks = [
            x[:, None] if own is None else x[:, None] == own[1:]
            for x, own in zip(values.T, levels, strict=True)
        ]
        design, ends = np.hstack(blocks, dtype=float), np.cumsum([0, *(x.shape[1] for x in blocks)])
        means = shares @ design
        scales = np.sqrt(shares @ (design - means) ** 2)
        design = (design - means) / (scales := np.where(scales > 0, scales, 1))
        ridge = _RIDGE * len(means) / rows.total_weight
        covariance = (design.T * shares @ design + ridge * np.eye(len(means))) / (1 + ridge)
        precision = np.linalg.inv(covariance)
        for column in np.flatnonzero(missing.any(axis=0)):
            holes, own = missing[:, column], slice(*ends[column : column + 2])
            pulls = design @ precision[:, own] - design[:, own] @ precision[own, own]
            if (states := levels[column]) is None:
                drawn = values[~holes, column][_donors(pulls[~holes, 0], pulls[holes, 0], rng)]
                design[holes, own] = (drawn[:, None] - means[own]) / scales[own]
            else:
                points = (np.eye(len(states))[:, 1:] - means[own]) / scales[own]
                bend = precision[own, own] - np.linalg.inv(covariance[own, own])
                priors = np.log(shares @ (values[:, [column]] == states))
                logits = priors - (points @ bend * points).sum(axis=1) / 2 - pulls[holes] @ points.T
                picks = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
                drawn, design[holes, own] = states[picks], points[picks]
            values[holes, column] = drawn

    return run


def _donors(known: Array, wanted: Array, rng: np.random.Generator) -> Array:
    """Return for each wanted prediction one of the nearest known ones, with ties broken by lot."""
    order = np.lexsort((rng.random(len(known)), known))
    low, high = (np.searchsorted(known[order], wanted, side) for side in ("left", "right"))
    return order[rng.integers(np.maximum(low - _DONORS, 0), np.minimum(high + _DONORS, len(known)))]
