"""Each query's best items, in one pass over the table.

No row of scores is ever whole. A tile's scores go into running normalisers, and the few that beat a
query's worst so far go into its heap.
"""

import math
from typing import Any

import numpy as np

from ..jit import ZERO, inline, kernel, subroutine
from ..layout import Array
from ..maths.simd import PANEL, load, pack
from ..numba_private import trailing_zeros
from .scores import TILE, add_exponentials, highest, new_work, score_tile, start_sums


@inline
def _is_worse(score: float, item: int, other_score: float, other: int) -> bool:
    return score < other_score or (score == other_score and item > other)


@subroutine
def _sink(scores: Array, items: Array, score: float, item: int) -> None:
    """Put an item in place of a heap's root, which is its worst."""
    place = ZERO
    while 2 * place + 1 < len(items):
        left, right = 2 * place + 1, min(2 * place + 2, len(items) - 1)
        child = right if _is_worse(scores[right], items[right], scores[left], items[left]) else left
        if not _is_worse(scores[child], items[child], score, item):
            break
        scores[place], items[place], place = scores[child], items[child], child
    scores[place], items[place] = score, item


@inline
def _holds(ordered: Array, value: int) -> bool:
    low, high = ZERO, len(ordered)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return low < len(ordered) and ordered[low] == value


@subroutine
def _offer(
    tile: Array, first: int, count: int, excluded: Array, offset: int, scores: Array, items: Array
) -> None:
    """Offer a query's tile of scores to its heap. ``offset`` is the number of its first cell."""
    for column in range(0, count, PANEL):
        better = pack(load(tile, column, PANEL) > np.float32(scores[0]))
        while better:
            k: Any = column + np.int64(trailing_zeros(better))
            better &= better - np.uint64(1)
            if k < count and tile[k] > scores[0] and not _holds(excluded, offset + first + k):
                _sink(scores, items, np.float64(tile[k]), first + k)


@inline
def _sort_heap(scores: Array, items: Array) -> None:
    for size in range(len(items) - 1, 0, -1):
        score, item = scores[size], items[size]
        scores[size], items[size] = scores[0], items[0]
        _sink(scores[:size], items[:size], score, item)


@kernel
def _rank(
    table: Array,
    bias: Array,
    queries: Array,
    excluded: Array,
    work: Array,
    sums: Array,
    items: Array,
    scores: Array,
    normalisers: Array,
) -> bool:
    start_sums(sums)
    for row in range(len(queries)):
        for k in range(items.shape[1]):
            items[row, k], scores[row, k] = 0, -math.inf
    for first in range(0, len(table), TILE):
        count = score_tile(table, bias, queries, first, work)
        for row in range(len(queries)):
            top = highest(work[row], count)
            if math.isnan(top):
                return False
            if len(sums):
                add_exponentials(work[row], count, top, sums[row])
            if top > scores[row, 0]:
                _offer(work[row], first, count, excluded, row * len(table), scores[row], items[row])
    for row in range(len(queries)):
        _sort_heap(scores[row], items[row])
    for row in range(len(sums)):
        normalisers[row] = sums[row, 0] + math.log(sums[row, 1])
    return True


def best_items(
    table: Array,
    bias: Array,
    queries: Array,
    excluded: Array,
    items: Array,
    scores: Array,
    normalisers: Array,
) -> bool:
    """Write each query's best of ``queries @ table.T + bias``, and return whether all are finite.

    The best come first, and of two equal scores the earlier item wins. ``excluded`` numbers cells
    of that matrix in ascending order. A row that runs out of items ends with scores of minus
    infinity. ``normalisers`` gets each row's log-sum-exp over all the items, unless it is empty.
    With an empty ``bias``, items have unit length.
    """
    work, sums = new_work(queries), np.empty((len(normalisers), 2))
    return _rank(table, bias, queries, excluded, work, sums, items, scores, normalisers)
