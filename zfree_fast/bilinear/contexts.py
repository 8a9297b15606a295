"""Context ids in several columns: which columns share ids."""

from typing import Any

import numpy as np

from ..kernels.layout import Array
from .ids import Ids
from .vocabulary import Vocabulary

_CHANCE_DEVIATIONS = 4  # Chance may explain so many standard deviations of a chi-square.
_MOST_DISAGREEMENT = 0.05  # Columns that disagree by more than this get separate groups.


def _disagreement(first: Array, second: Array) -> float:
    """Return how far two columns' counts differ beyond chance, from 0 to about 1.

    That is the two-sample chi-square less what chance gives it, over the most that balanced samples
    can reach. A text's windows hold the same tokens, and so fall far below chance.
    """
    sizes, both = (first.sum(), second.sum()), first + second
    if not min(sizes):
        return 0.0
    first, both = first[both > 0], both[both > 0]
    share = sizes[0] / sum(sizes)
    spread = share * (1 - share)
    statistic = ((first - share * both) ** 2 / both).sum() / spread
    variance = np.maximum(2 + (1 / spread - 6) / both, 0).sum()
    excess = statistic - len(both) - _CHANCE_DEVIATIONS * variance**0.5
    return float(excess) / (4 * spread * sum(sizes))


def find_groups(ids: Ids, weights: Array) -> Array:
    """Return each column's group: the first with its ids' frequencies, or else a new one."""
    pooled: list[Array] = []
    groups = np.empty(ids.codes.shape[1], np.int64)
    places = ids.codes
    if ids.written.dtype == object:  # "7" and "7.0" may be one id.
        places = Vocabulary.of_one_group(ids.vocabulary()).places(ids)
    for column, codes in enumerate(places.T):
        counts = np.bincount(codes + 1, weights, len(ids.distinct) + 1)[1:]
        gaps = [_disagreement(each, counts) for each in pooled]
        groups[column] = np.argmin([*gaps, _MOST_DISAGREEMENT])
        pooled += [np.zeros(len(counts))] * int(groups[column] == len(pooled))
        pooled[groups[column]] += counts
    return groups


def number_groups(labels: Any, width: int) -> Array:
    """Return the ``groups`` argument as numbers, in the order in which the labels first occur."""
    labels, numbers = list(labels), dict[Any, int]()
    if len(labels) != width:
        raise ValueError(
            f"groups has {len(labels)} labels, but X has {width} columns. Give each one."
        )
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels])
