"""Passes over a table of bits for a logistic regression on some of its columns, in float64.

The table is never expanded, so it stays in cache. Each byte is the mask of one vector addition.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .jit import inline, subroutine
from .layout import Array
from .maths import log1p, maximum, tail
from .simd import full, load, store, total, where
from .vector import Lanes, Vector

OCTET = 8
BLOCK = 8 * OCTET
_LEAST_CURVATURE = 1e-12  # of a row whose answer is all but certain


class Columns(NamedTuple):
    """A packed table. Its last column is all ones, for the intercept."""

    bits: Array  # for each block of rows, each column's eight bytes, the first row lowest
    weights: Array  # of the rows: they add up to 1, and are 0 in the padding
    rates: Array  # each column's weighted mean


@intrinsic
def _unpack(_typing: Any, _byte: Any) -> Any:
    """Return the mask whose lane k is bit k of a byte."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.VectorType(ir.IntType(1), OCTET))

    return Vector(types.boolean, OCTET)(types.uint8), emit


@inline
def _mask(block: Array, column: int, byte: int) -> Lanes:
    return _unpack(block[np.uint64(8 * column + byte)])


@inline
def _add(sums: Lanes, values: Lanes, block: Array, column: int, byte: int) -> Lanes:
    return where(_mask(block, column, byte), sums + values, sums)


@inline
def _load_if_on(values: Array, row: int, block: Array, column: int, byte: int) -> Lanes:
    return where(_mask(block, column, byte), load(values, row + byte * OCTET, OCTET), 0)


@subroutine
def logits(bits: Array, members: Array, slopes: Array, out: Array) -> None:
    """Write each row's sum of the slopes of the members that are on."""
    for index in range(len(bits)):
        block, row = bits[index], index * BLOCK
        a = b = c = d = e = f = g = h = full(slopes, 0, OCTET)
        for k in range(len(members)):
            j, slope = members[k], slopes[k]
            a, b = _add(a, slope, block, j, 0), _add(b, slope, block, j, 1)
            c, d = _add(c, slope, block, j, 2), _add(d, slope, block, j, 3)
            e, f = _add(e, slope, block, j, 4), _add(f, slope, block, j, 5)
            g, h = _add(g, slope, block, j, 6), _add(h, slope, block, j, 7)
        for byte, sums in enumerate((a, b, c, d, e, f, g, h)):
            store(out, row + byte * OCTET, sums)


@subroutine
def logistic_loss(columns: Columns, target: int, first: Array, second: Array) -> float:
    """Return the loss of the logits in ``first`` for a column, and write their two derivatives."""
    losses = full(first, 0, OCTET)
    for index in range(len(columns.bits)):
        for byte in range(8):
            row = index * BLOCK + byte * OCTET
            sign = where(_mask(columns.bits[index], target, byte), -1, full(first, 1, OCTET))
            wrong, weights = sign * load(first, row, OCTET), load(columns.weights, row, OCTET)
            odds = tail(wrong)  # of the less likely answer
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
        block, row, i = bits[index], index * BLOCK, within
        a, b = _load_if_on(values, row, block, i, 0), _load_if_on(values, row, block, i, 1)
        c, d = _load_if_on(values, row, block, i, 2), _load_if_on(values, row, block, i, 3)
        e, f = _load_if_on(values, row, block, i, 4), _load_if_on(values, row, block, i, 5)
        g, h = _load_if_on(values, row, block, i, 6), _load_if_on(values, row, block, i, 7)
        for k in range(len(members)):
            j, sums = members[k], load(lanes, k * OCTET, OCTET)
            sums = _add(_add(sums, a, block, j, 0), b, block, j, 1)
            sums = _add(_add(sums, c, block, j, 2), d, block, j, 3)
            sums = _add(_add(sums, e, block, j, 4), f, block, j, 5)
            sums = _add(_add(sums, g, block, j, 6), h, block, j, 7)
            store(lanes, k * OCTET, sums)
    for k in range(len(members)):
        out[k] = total(load(lanes, k * OCTET, OCTET))
