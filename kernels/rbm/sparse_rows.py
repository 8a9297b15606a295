"""Rows that are stored by their non-zeros, and an RBM's work on them.

Each result has the terms of its dense form, in the same order, and so is the same to the last bit.
"""

from typing import NamedTuple

import numpy as np

from ..jit import inline, kernel
from ..layout import Array
from ..maths.functions import sigmoid
from ..maths.simd import PANEL, full, load, prefetch, store, store_before

_AHEAD = 4  # A row of the weights is fetched so many non-zeros before it is needed.


class SparseRows(NamedTuple):
    """The CSR format, with int64 indices and no column twice in a row."""

    starts: Array
    columns: Array
    values: Array


NO_ROWS = SparseRows(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))


@inline
def scatter(rows: SparseRows, row: int, span: tuple[int, int], target: Array) -> None:
    """Write a span of one row, which starts at a whole panel, to a padded vector."""
    first, last = span
    for column in range(first, last, PANEL):
        store(target, column, full(target, 0, PANEL))
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        if first <= rows.columns[entry] < last:
            target[rows.columns[entry]] = rows.values[entry]


@kernel
def hidden_means(rows: SparseRows, weights: Array, bias: Array, out: Array) -> None:
    """Write ``sigmoid(rows @ weights + bias)`` to an unpadded matrix, by adding rows of weights."""
    last = len(rows.columns) - 1
    for row in range(len(out)):
        for j in range(0, out.shape[1], PANEL):
            fields = load(bias, j, PANEL)
            for entry in range(rows.starts[row], rows.starts[row + 1]):
                prefetch(weights, (rows.columns[min(entry + _AHEAD, last)], j), PANEL)
                column = rows.columns[entry]
                if 0 <= column < len(weights):
                    fields += rows.values[entry] * load(weights, (column, j), PANEL)
            store_before(out, (row, j), out.shape[1], sigmoid(fields))
