"""Inner products with, and weighted sums of, scattered rows of a table.

A table may be a user's own, so it has no padding. Only its first ``width`` columns are read.
"""

from .jit import inline
from .layout import Array
from .simd import PANEL, full, load, load_before, prefetch, store, store_before, total

_LANES = 32


@inline
def fetch_row(table: Array, row: int, width: int) -> None:
    """Start to bring a row into the cache."""
    for column in range(0, width, 64 // table.itemsize):
        prefetch(table, (row, column))
    prefetch(table, (row, width - 1))  # an unaligned row reaches one line further


@inline
def dot(left: Array, i: int, right: Array, j: int, width: int) -> float:
    """Return ``left[i, :width] @ right[j, :width]``."""
    sums, whole = full(left, 0, _LANES), width & -_LANES
    for column in range(0, whole, _LANES):
        sums += load(left, (i, column), _LANES) * load(right, (j, column), _LANES)
    if whole < width:
        ends = load_before(left, (i, whole), width, _LANES)
        sums += ends * load_before(right, (j, whole), width, _LANES)
    return total(sums)


@inline
def copy_row(source: Array, i: int, target: Array, j: int, width: int) -> None:
    """Do ``target[j, :width] = source[i, :width]``, into a padded target."""
    for column in range(0, width, _LANES):
        store(target, (j, column), load_before(source, (i, column), width, _LANES))


@inline
def add_row(amount: float, source: Array, i: int, target: Array, j: int, width: int) -> None:
    """Do ``target[j, :width] += amount * source[i, :width]``."""
    for column in range(0, width, _LANES):
        term = amount * load_before(source, (i, column), width, _LANES)
        before = load_before(target, (j, column), width, _LANES)
        store_before(target, (j, column), width, before + term)


@inline
def weighted_sum(table: Array, rows: Array, amounts: Array, ahead: Array, out: Array) -> None:
    """Do ``out = amounts[:len(rows)] @ table[rows, :len(out)]``, and fetch the rows ``ahead``."""
    width, line = len(out), 64 // table.itemsize
    whole = width & -PANEL
    for column in range(0, whole, PANEL):
        sums = full(table, 0, PANEL)
        for k in range(len(rows)):
            for offset in range(0, PANEL, line):
                prefetch(table, (ahead[k], column + offset))
            sums += amounts[k] * load(table, (rows[k], column), PANEL)
        store(out, column, sums)
    for column in range(whole, width, _LANES):
        ends = full(table, 0, _LANES)
        for k in range(len(rows)):
            for offset in range(0, _LANES, line):
                prefetch(table, (ahead[k], column + offset))
            ends += amounts[k] * load_before(table, (rows[k], column), width, _LANES)
        store_before(out, column, width, ends)
