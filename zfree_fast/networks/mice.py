"""Imputing the missing values of mixed columns, by chained equations on one covariance matrix.

A category is drawn by linear discriminant analysis. A number is copied from a row whose linear
prediction is near its own, which is predictive mean matching, and so is always a possible value.
"""

import numpy as np

from ..inputs.observed import IncompleteRows
from ..kernels.layout import Array
from ..mcmc.missing.stochastic_em import Round
from ..runtime.rows import Rows

_DONORS = 5  # A number is copied from one of so many nearest rows on either side.
_RIDGE = 0.1  # The covariance is shrunk by so many rows of independent columns for each predictor.


def by_matching(data: IncompleteRows, are_categories: Array, rng: np.random.Generator) -> Round:
    """Return a round of chained equations, which redraws missing numbers and codes in place.

    The columns of an unidentified pair do not predict each other. A category in which a column is
    never observed predicts it as the other categories do on average.
    """
    are_apart = data.pair_counts() == 0
    unseen = [
        (gate, code, data.missing[(data.values[:, gate] == code) & ~data.missing[:, gate]].all(0))
        for gate in np.flatnonzero(are_categories)
        for code in np.unique(data.values[:, gate])
    ]

    def run(rows: Rows, missing: Array) -> None:
        values, shares = rows.table, np.asarray(rows.weights) / rows.total_weight
        levels = [
            np.unique(x) if flag else None for x, flag in zip(values.T, are_categories, strict=True)
        ]
        blocks = [
            x[:, None] if own is None else x[:, None] == own[1:]
            for x, own in zip(values.T, levels, strict=True)
        ]
        design = np.hstack(blocks, dtype=float)
        ends = np.cumsum([0, *(x.shape[1] for x in blocks)])
        means = shares @ design
        scales = np.sqrt(shares @ (design - means) ** 2)
        scales = np.where(scales > 0, scales, 1)
        design = (design - means) / scales
        ridge = _RIDGE * len(means) / rows.total_weight
        covariance = (design.T * shares @ design + ridge * np.eye(len(means))) / (1 + ridge)
        precision = np.linalg.inv(covariance)
        for column in np.flatnonzero(missing.any(axis=0)):
            absent, own = missing[:, column], slice(*ends[column : column + 2])
            slopes = precision[:, own]
            if (apart := are_apart[column].repeat(np.diff(ends))).any():
                among = precision[np.ix_(apart, apart)]
                slopes = slopes - precision[:, apart] @ np.linalg.solve(among, slopes[apart])
            pulls = design @ slopes - design[:, own] @ slopes[own]
            for gate, code in (each[:2] for each in unseen if each[2][column]):
                gated, block = absent & (values[:, gate] == code), slice(*ends[gate : gate + 2])
                usual = np.average(design[:, block], axis=0, weights=shares * ~absent)
                pulls[gated] += (usual - design[gated, block]) @ slopes[block]
            if (states := levels[column]) is None:
                drawn = values[~absent, column][_donors(pulls[~absent, 0], pulls[absent, 0], rng)]
                design[absent, own] = (drawn[:, None] - means[own]) / scales[own]
            else:
                points = (np.eye(len(states))[:, 1:] - means[own]) / scales[own]
                curvature = slopes[own] - np.linalg.inv(covariance[own, own])
                priors = np.log(shares @ (values[:, [column]] == states))
                intercepts = priors - (points @ curvature * points).sum(axis=1) / 2
                logits = intercepts - pulls[absent] @ points.T
                picks = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
                drawn = states[picks]
                design[absent, own] = points[picks]
            values[absent, column] = drawn

    return run


def _donors(known: Array, wanted: Array, rng: np.random.Generator) -> Array:
    """Return for each wanted prediction one of the nearest known ones, breaking ties at random."""
    order = np.lexsort((rng.random(len(known)), known))
    low, high = (np.searchsorted(known[order], wanted, side) for side in ("left", "right"))
    return order[rng.integers(np.maximum(low - _DONORS, 0), np.minimum(high + _DONORS, len(known)))]
