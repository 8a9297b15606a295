"""The exact softmax of ``queries @ table.T + bias``. Scores are float32, and sums are float64.

Each function returns whether every score was finite. If not, its result is incomplete.
"""

import math

import numpy as np

from ..jit import inline, kernel
from ..layout import Array
from ..maths.functions import exp
from ..maths.simd import LANES, full, load, load_before, store, store_before, total, widen
from .scores import TILE, add_exponentials, highest, new_work, score_tile, start_sums


@inline
def _normalise(scores: Array, top: float, as_logs: bool) -> None:
    """Turn one query's scores, of which ``top`` is the greatest, into its distribution."""
    count, sums, rest = len(scores), full(scores, 0, LANES), 0.0
    whole = count - count % LANES
    for column in range(0, whole, LANES):
        terms = exp(load(scores, column, LANES) - top)
        sums += terms
        if not as_logs:
            store(scores, column, terms)
    for column in range(whole, count):
        term = math.exp(scores[column] - top)
        rest += term
        if not as_logs:
            scores[column] = term
    factor, log_sum = 1 / (total(sums) + rest), math.log(total(sums) + rest)
    for column in range(0, count, LANES):
        values = load_before(scores, column, count, LANES)
        store_before(scores, column, count, values - top - log_sum if as_logs else values * factor)


@kernel
def _distributions(
    table: Array, bias: Array, queries: Array, as_logs: bool, work: Array, tops: Array, out: Array
) -> bool:
    for first in range(0, len(table), TILE):
        count = score_tile(table, bias, queries, first, work)
        for row in range(len(queries)):
            top = highest(work[row], count)
            if math.isnan(top):
                return False
            tops[row] = max(tops[row], top) if first else top
            for column in range(0, count, LANES):
                scores = widen(load(work, (row, column), LANES))
                store_before(out, (row, first + column), len(table), scores)
    for row in range(len(queries)):
        _normalise(out[row], tops[row], as_logs)
    return True


def distributions(table: Array, bias: Array, queries: Array, as_logs: bool, out: Array) -> bool:
    """Write every item's probability for each query, or its log."""
    tops = np.empty(len(queries))
    return _distributions(table, bias, queries, as_logs, new_work(queries), tops, out)


@kernel
def _log_probabilities(
    table: Array, bias: Array, queries: Array, items: Array, work: Array, sums: Array, out: Array
) -> bool:
    start_sums(sums)
    for first in range(0, len(table), TILE):
        count = score_tile(table, bias, queries, first, work)
        for row in range(len(queries)):
            top = highest(work[row], count)
            if math.isnan(top):
                return False
            add_exponentials(work[row], count, top, sums[row])
            if first <= items[row] < first + count:
                out[row] = work[row, items[row] - first]
    for row in range(len(queries)):
        out[row] = out[row] - sums[row, 0] - math.log(sums[row, 1])
    return True


def log_probabilities(table: Array, bias: Array, queries: Array, items: Array, out: Array) -> bool:
    """Write the log-probability of one item for each query, without holding a row of scores."""
    sums = np.empty((len(queries), 2))
    return _log_probabilities(table, bias, queries, items, new_work(queries), sums, out)
