"""Passes over a table of bits for a logistic regression on some of its columns, in float64.

The table is never expanded, so it stays in cache. Each byte is the mask of one vector addition.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..jit import inline, subroutine
from ..layout import Array
from ..maths.functions import log1p, maximum, tail
from ..maths.simd import full, load, store, total, where
from ..maths.vector import Lanes, Vector

OCTET = 8
ROWS_PER_WORD = 8 * OCTET
_LEAST_CURVATURE = 1e-12  # of a row whose value is all but certain


class Columns(NamedTuple):
    """A packed table. Its last column is all ones, for the intercept."""

    bits: Array  # for each 64 rows, each column's eight bytes, the first row lowest
    weights: Array  # of the rows: they add up to 1, and are 0 in the padding
    marginals: Array  # each column's weighted mean


@intrinsic
def _unpack(_typing: Any, _byte: Any) -> Any:
    """Return the mask whose lane k is bit k of a byte."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.VectorType(ir.IntType(1), OCTET))

    return Vector(types.boolean, OCTET)(types.uint8), emit


@inline
def _mask(words: Array, column: int, byte: int) -> Lanes:
    return _unpack(words[np.uint64(8 * column + byte)])


@inline
def _add(sums: Lanes, values: Lanes, words: Array, column: int, byte: int) -> Lanes:
    return where(_mask(words, column, byte), sums + values, sums)


@inline
def _load_if_on(values: Array, row: int, words: Array, column: int, byte: int) -> Lanes:
    return where(_mask(words, column, byte), load(values, row + byte * OCTET, OCTET), 0)


@subroutine
def logits(bits: Array, members: Array, slopes: Array, out: Array) -> None:
    """Write each row's sum of the slopes of the members that are on."""
    for index in range(len(bits)):
        words, row = bits[index], index * ROWS_PER_WORD
        a = b = c = d = e = f = g = h = full(slopes, 0, OCTET)
        for k in range(len(members)):
            j, slope = members[k], slopes[k]
            a, b = _add(a, slope, words, j, 0), _add(b, slope, words, j, 1)
            c, d = _add(c, slope, words, j, 2), _add(d, slope, words, j, 3)
            e, f = _add(e, slope, words, j, 4), _add(f, slope, words, j, 5)
            g, h = _add(g, slope, words, j, 6), _add(h, slope, words, j, 7)
        for byte, sums in enumerate((a, b, c, d, e, f, g, h)):
            store(out, row + byte * OCTET, sums)


@subroutine
def logistic_loss(columns: Columns, target: int, first: Array, second: Array) -> float:
    """Return the loss of the logits in ``first`` for a column, and write their two derivatives."""
    losses = full(first, 0, OCTET)
    for index in range(len(columns.bits)):
        for byte in range(8):
            row = index * ROWS_PER_WORD + byte * OCTET
            sign = where(_mask(columns.bits[index], target, byte), -1, full(first, 1, OCTET))
            wrong, weights = sign * load(first, row, OCTET), load(columns.weights, row, OCTET)
            odds = tail(wrong)  # of the less likely value
            likelier = 1 / (1 + odds)
            losses += weights * (maximum(wrong, 0) + log1p(odds))
            store(first, row, weights * sign * where(wrong > 0, likelier, odds * likelier))
            store(second, row, weights * maximum(odds * likelier * likelier, _LEAST_CURVATURE))
    return total(losses)


@subroutine
def column_sums(
    bits: Array, members: Array, values: Array, within: int, lanes: Array, out: Array
) -> None:
    """Add up ``values`` for each member, over the rows where it and column ``within`` are on."""
    for k in range(len(members)):
        store(lanes, k * OCTET, full(lanes, 0, OCTET))
    for index in range(len(bits)):
        words, row, i = bits[index], index * ROWS_PER_WORD, within
        a, b = _load_if_on(values, row, words, i, 0), _load_if_on(values, row, words, i, 1)
        c, d = _load_if_on(values, row, words, i, 2), _load_if_on(values, row, words, i, 3)
        e, f = _load_if_on(values, row, words, i, 4), _load_if_on(values, row, words, i, 5)
        g, h = _load_if_on(values, row, words, i, 6), _load_if_on(values, row, words, i, 7)
        for k in range(len(members)):
            j, sums = members[k], load(lanes, k * OCTET, OCTET)
            sums = _add(_add(sums, a, words, j, 0), b, words, j, 1)
            sums = _add(_add(sums, c, words, j, 2), d, words, j, 3)
            sums = _add(_add(sums, e, words, j, 4), f, words, j, 5)
            sums = _add(_add(sums, g, words, j, 6), h, words, j, 7)
            store(lanes, k * OCTET, sums)
    for k in range(len(members)):
        out[k] = total(load(lanes, k * OCTET, OCTET))
