"""A log-bilinear model's scores, from tables that are read as they lie.

Lanes are items: each panel of them is transposed into the first-level cache, and then serves every
query. So one query wastes no lanes, and a row's scores do not depend on the rows beside it.
"""

import math

import numpy as np

from ..jit import ZERO, inline, kernel, subroutine
from ..layout import Array, empty, padded
from ..maths.functions import exp_or_zero, maximum
from ..maths.simd import (
    LANES,
    PANEL,
    TWO_REGISTERS,
    full,
    load,
    load_before,
    peak,
    prefetch,
    scratch,
    store,
    total,
    transpose_tile,
    widen,
)

TILE = 256  # A block of queries has scores for so many items at a time.
LOWEST = float(np.finfo(np.float32).min)
# The next panel is fetched half during a transposition and half during a product, so that memory
# is never idle. These are the numbers fetched for each square, and for each column.
_HALF_SQUARE = LANES * LANES // 2
_HALF_COLUMN = PANEL // 2
_GROUP = 6  # So many queries share each load of a panel, and fill twelve registers.


def new_work(queries: Array) -> Array:
    """Return the scratch for `score_tile`: a row for each query's scores, and then a panel."""
    n_rows, width = queries.shape
    return empty(n_rows + padded(width, LANES) * PANEL // TILE, TILE, np.float32)


@kernel
def build_queries(contexts: Array, columns: Array, ids: Array, out: Array) -> None:
    """Write each row's sum of ``columns[c] * contexts[ids[row, c]]``, in which -1 is padding."""
    for row in range(len(ids)):
        for j in range(out.shape[1]):
            out[row, j] = 0
        for column in range(len(columns)):
            context = ids[row, column]
            if context >= 0:
                for j in range(out.shape[1]):
                    out[row, j] += columns[column, j] * contexts[context, j]


@inline
def _transpose_panel(table: Array, first: int, panel: Array) -> None:
    """Transpose a panel of items. Those past the table's end repeat its last."""
    last, width = len(table) - 1, table.shape[1]
    ragged = scratch(np.float32, LANES, LANES)
    for lane in range(0, PANEL, LANES):
        for j in range(0, width, LANES):
            prefetch(table, (first + PANEL + lane // 2, LANES // 2 * j), _HALF_SQUARE)
            if j + LANES <= width:
                transpose_tile(table, (first + lane, j), panel, (j, lane))
                continue
            for k in range(LANES):
                values = load_before(table, (min(first + lane + k, last), j), width, LANES)
                store(ragged, (k, ZERO), values)
            transpose_tile(ragged, (ZERO, ZERO), panel, (j, lane))


@inline
def _normalise_panel(panel: Array, width: int) -> None:
    """Scale each item's embedding to unit length, unless it is zero."""
    squares, lengths = full(panel, 0, PANEL), scratch(np.float32, 1, PANEL)[0]
    for k in range(width):
        squares += load(panel, (k, ZERO), PANEL) * load(panel, (k, ZERO), PANEL)
    store(lengths, ZERO, squares)
    for lane in range(PANEL):
        lengths[lane] = math.sqrt(lengths[lane])
    factors = 1 / maximum(load(lengths, ZERO, PANEL), 1e-30)
    for k in range(width):
        store(panel, (k, ZERO), factors * load(panel, (k, ZERO), PANEL))


@inline
def _multiply(
    queries: Array, panel: Array, bias: Array, out: Array, column: int, later: Array
) -> None:
    """Write ``queries @ panel + bias`` to ``out`` from a column on, and fetch ``later`` items."""
    n_rows, width = queries.shape
    last = n_rows - 1
    n_grouped = (n_rows + _GROUP // 2) // _GROUP * _GROUP  # One or two more rows go singly.
    for k in range(width if n_grouped else 0):
        prefetch(later, (ZERO, k * _HALF_COLUMN), _HALF_COLUMN)
    for n0 in range(0, n_grouped, _GROUP):
        n1, n2, n3 = min(n0 + 1, last), min(n0 + 2, last), min(n0 + 3, last)
        n4, n5 = min(n0 + 4, last), min(n0 + 5, last)
        for j in range(0, PANEL, TWO_REGISTERS):
            s0 = s1 = s2 = s3 = s4 = s5 = load(bias, j, TWO_REGISTERS)
            for k in range(np.uint64(width)):
                shared = load(panel, (k, j), TWO_REGISTERS)
                s0, s1 = s0 + queries[n0, k] * shared, s1 + queries[n1, k] * shared
                s2, s3 = s2 + queries[n2, k] * shared, s3 + queries[n3, k] * shared
                s4, s5 = s4 + queries[n4, k] * shared, s5 + queries[n5, k] * shared
            store(out, (n0, column + j), s0)
            store(out, (n1, column + j), s1)
            store(out, (n2, column + j), s2)
            store(out, (n3, column + j), s3)
            store(out, (n4, column + j), s4)
            store(out, (n5, column + j), s5)
    for row in range(n_grouped, n_rows):
        sums = load(bias, ZERO, PANEL)
        for k in range(np.uint64(width)):
            prefetch(later, (ZERO, k * np.uint64(_HALF_COLUMN)), _HALF_COLUMN)
            sums = sums + queries[row, k] * load(panel, (k, ZERO), PANEL)
        store(out, (row, column), sums)


@subroutine
def score_tile(table: Array, bias: Array, queries: Array, first: int, work: Array) -> int:
    """Write the scores of a tile of items to the first rows of ``work``, and return their count.

    Each row is filled up to a whole panel with `LOWEST`. If ``bias`` is empty, the items are taken
    at unit length.
    """
    count, (n_rows, width) = min(TILE, len(table) - first), queries.shape
    panel, biases = work[n_rows:].reshape(-1, PANEL), scratch(np.float32, 1, PANEL)[0]
    for column in range(0, count, PANEL):
        _transpose_panel(table, first + column, panel)
        if len(bias):
            store(biases, ZERO, load_before(bias, first + column, len(bias), PANEL))
        else:
            store(biases, ZERO, full(biases, 0, PANEL))
            _normalise_panel(panel, width)
        _multiply(queries, panel, biases, work, column, table[first + column + 3 * PANEL // 2 :])
    for row in range(n_rows if count % PANEL else 0):
        for column in range(count, count + -count % PANEL):
            work[row, column] = LOWEST
    return count


@inline
def highest(scores: Array, count: int) -> float:
    """Return the greatest of one query's scores in a tile, or NaN if any is not finite."""
    tops, zeros = full(scores, LOWEST, PANEL), full(scores, 0, PANEL)
    for column in range(0, count, PANEL):
        values = load(scores, column, PANEL)
        tops, zeros = maximum(values, tops), zeros + values * 0
    return peak(tops) + total(zeros)


@inline
def add_exponentials(scores: Array, count: int, top: float, running: Array) -> None:
    """Add a tile's scores, whose `highest` is ``top``, to a row of `start_sums`."""
    if top > running[0]:
        running[1] *= math.exp(running[0] - top)
        running[0] = top
    shift, sums = np.float32(running[0]), full(scores, 0, TWO_REGISTERS)
    for column in range(0, count, TWO_REGISTERS):
        sums += exp_or_zero(load(scores, column, TWO_REGISTERS) - shift)
    running[1] += total(widen(sums))


@inline
def start_sums(sums: Array) -> None:
    """Start each query's greatest score so far, and its sum of exp(score - that one)."""
    for row in range(len(sums)):
        sums[row, 0], sums[row, 1] = LOWEST, 0
