"""Context ids in several columns: which columns share ids, and each group's vocabulary."""

from typing import Any, NamedTuple, Self

import numpy as np

from ..kernels.layout import Array
from .ids import Ids, joined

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
        places = ids.places_in(ids.vocabulary())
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


class Vocabulary(NamedTuple):
    """Sorted context ids, with one entry for each group of columns that has the id."""

    ids: Array
    owners: Array  # This is each entry's group.
    groups: Array  # This is each column's group.

    def _columns(self, ids: Ids) -> list[tuple[int, Array, Ids]]:
        masks = [(group, self.groups == group) for group in np.unique(self.groups).tolist()]
        if len(masks) == 1:
            return [(*masks[0], ids)]
        return [(group, mask, ids._replace(codes=ids.codes[:, mask])) for group, mask in masks]

    def places(self, ids: Ids) -> Array:
        """Return each cell's entry, or -1."""
        places = np.empty(ids.codes.shape, np.int32)
        for group, columns, own in self._columns(ids):
            entries = np.append(np.flatnonzero(self.owners == group), -1).astype(np.int32)
            places[:, columns] = entries[own.places_in(self.ids[entries[:-1]])]
        return places

    def extended(self, ids: Ids, padding: Any) -> tuple[Self, Array]:
        """Return the vocabulary with a table's new ids, and where each old entry has gone."""
        if len(self.ids):
            ids = ids._replace(codes=np.where(self.places(ids) < 0, ids.codes, -1))
        found = [(group, own.vocabulary(padding)) for group, _, own in self._columns(ids)]
        merged, order = joined([self.ids, *(each for _, each in found)])
        owners = np.concatenate(
            [self.owners, *(np.full(len(each), group) for group, each in found)]
        )
        return type(self)(merged, owners[order], self.groups), np.argsort(order)[: len(self.ids)]
