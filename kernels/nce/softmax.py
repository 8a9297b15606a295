"""Exact normalisation and ranking of rows of scores. The sums are float64."""

import math

from ..jit import inline, kernel
from ..layout import Array
from ..maths.functions import exp, maximum
from ..maths.simd import LANES, full, load, pack, peak, store_before, total, widen


@kernel
def log_normalisers(scores: Array, out: Array) -> None:
    """Write each row's log-sum-exp. Its padding must be minus infinity."""
    for row in range(len(scores)):
        tops = full(scores, -math.inf, LANES)
        for column in range(0, scores.shape[1], LANES):
            tops = maximum(load(scores, (row, column), LANES), tops)
        top, sums = peak(tops), full(out, 0, LANES)
        for column in range(0, scores.shape[1], LANES):
            sums += exp(widen(load(scores, (row, column), LANES)) - top)
        out[row] = top + math.log(total(sums))


@kernel
def normalise(scores: Array, normalisers: Array, as_logs: bool, out: Array) -> None:
    """Write the probabilities, or their logs, to an unpadded matrix."""
    for row in range(len(out)):
        for column in range(0, out.shape[1], LANES):
            log_p = widen(load(scores, (row, column), LANES)) - normalisers[row]
            store_before(out, (row, column), out.shape[1], log_p if as_logs else exp(log_p))


@inline
def _is_worse(scores: Array, i: int, j: int) -> bool:
    return scores[i] < scores[j] or (scores[i] == scores[j] and i > j)


@inline
def _sink(scores: Array, heap: Array, place: int, item: int) -> None:
    """Put an item at or below a place in a heap whose root is its worst."""
    while 2 * place + 1 < len(heap):
        left, right = 2 * place + 1, min(2 * place + 2, len(heap) - 1)
        child = right if _is_worse(scores, heap[right], heap[left]) else left
        if not _is_worse(scores, heap[child], item):
            break
        heap[place], place = heap[child], child
    heap[place] = item


@kernel
def best_columns(scores: Array, out: Array) -> None:
    """Write each row's highest-scoring columns, best first. Of two equal, the earlier wins."""
    count = out.shape[1]
    for row in range(len(scores)):
        line, heap = scores[row], out[row]
        for place in range(count - 1, -1, -1):
            _sink(line, heap, place, place)
        for start in range(count & -LANES, len(line), LANES):
            if pack(load(line, start, LANES) > line[heap[0]]):  # seldom, once the heap is good
                for column in range(max(start, count), start + LANES):
                    if line[column] > line[heap[0]]:
                        _sink(line, heap, 0, column)
        for size in range(count - 1, 0, -1):
            last, heap[size] = heap[size], heap[0]
            _sink(line, heap[:size], 0, last)
