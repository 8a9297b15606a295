"""An RBM's bit flips with no exp or log in the rows x visible x hidden loop.

Let a be a hidden unit's field, p = sigmoid(a), q = 1 - p and E = exp(w). Turning a visible bit on
multiplies the unnormalised probability by q + p E for each hidden unit. Turning it off multiplies
by (p + q E) / E: the same form with p and q swapped. So one table of E serves both, and
``sides[2 n + bit]`` holds whichever of q and p leads that form for row n.

All this needs |w| <= `weight_limit`; `rbm_flips_direct` serves the rest.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .jit import inline, kernel
from .layout import Array
from .maths import LN2, exp, log, maximum, minimum, split
from .simd import (
    LANES,
    PANEL,
    add_to,
    full,
    load,
    pack,
    peak,
    product,
    scratch,
    store,
    total,
    where,
)
from .vector import Lanes

_ROWS = 32  # rows whose odds and sums stay in the first-level cache during the backward pass
_SIDES, _PAIR = 2 * _ROWS, 2 * LANES


class Table(NamedTuple):
    """What `fill_table` derives from the weights, one row or entry a visible unit."""

    growth: Array  # exp(w)
    totals: Array  # the sum of w
    runs: Array  # hidden units between renormalisations of a product; 0 if it needs none


def weight_limit(dtype: DTypeLike) -> float:
    """Return the |w| whose exponential can be raised to the fourth power, with room to spare."""
    return float(math.floor(math.log(np.finfo(np.dtype(dtype)).max) / 4) - 2)


@kernel
def fill_table(weights: Array, limit: float, table: Table) -> None:
    """Fill ``table``. Each factor lies between 1 and E, which bounds any product of them."""
    growth, totals, runs = table
    for i in range(len(weights)):
        signed = sizes = largest = full(weights, 0, LANES)
        for j in range(0, weights.shape[1], LANES):
            weight = load(weights, (i, j), LANES)
            store(growth, (i, j), exp(weight))
            size = maximum(weight, -weight)
            signed, sizes, largest = signed + weight, sizes + size, maximum(largest, size)
        totals[i] = total(signed)
        if total(sizes) <= 4 * limit:
            runs[i] = 0
        else:
            runs[i] = LANES * max(1, int(4 * limit / peak(largest)))


@kernel
def fill_sides(fields: Array, limit: float, sides: Array) -> None:
    """Write q and p for each row. Past twice the limit, no weight can move a hidden unit."""
    for row in range(len(fields)):
        for j in range(0, fields.shape[1], LANES):
            odds = exp(minimum(maximum(load(fields, (row, j), LANES), -2 * limit), 2 * limit))
            off = 1 / (1 + odds)
            store(sides, (2 * row, j), off)
            store(sides, (2 * row + 1, j), odds * off)


@inline
def _factor(sides: Array, side: int, j: int, growth: Lanes) -> Lanes:
    return load(sides, (side, j), LANES) + load(sides, (side ^ 1, j), LANES) * growth


@inline
def _renormalise(value: Lanes) -> tuple[Lanes, float]:
    mantissa, exponent = split(value)
    return mantissa, total(exponent)


@kernel
def flip_odds(
    n_hidden: int, table: Table, visible_bias: Array, states: Array, sides: Array, out: Array
) -> None:
    """Write each bit's log-odds given the rest of its row. Four rows share each load of E."""
    growth, totals, runs = table
    products, exponents = scratch(out.dtype, 4, PANEL), scratch(out.dtype, 4, PANEL)
    one, last = full(out, 1, LANES), len(out) - 1
    for n0 in range(0, len(out), 4):
        n1, n2, n3 = min(n0 + 1, last), min(n0 + 2, last), min(n0 + 3, last)
        for first in range(0, len(growth), PANEL):
            for k in range(4):
                store(products, (k, 0), full(out, 1, PANEL))
                store(exponents, (k, 0), full(out, 0, PANEL))
            for slot in range(min(PANEL, len(growth) - first)):
                i = np.uint64(first + slot)
                s0, s1 = 2 * n0 + (states[n0, i] > 0.5), 2 * n1 + (states[n1, i] > 0.5)
                s2, s3 = 2 * n2 + (states[n2, i] > 0.5), 2 * n3 + (states[n3, i] > 0.5)
                r0 = r1 = r2 = r3 = one
                j = 0
                while j < n_hidden:
                    stop = min(j + runs[i], n_hidden) if runs[i] else n_hidden
                    while j < stop:
                        shared = load(growth, (i, j), LANES)
                        r0 *= _factor(sides, s0, j, shared)
                        r1 *= _factor(sides, s1, j, shared)
                        r2 *= _factor(sides, s2, j, shared)
                        r3 *= _factor(sides, s3, j, shared)
                        j += LANES
                    if runs[i]:
                        (r0, e0), (r1, e1) = _renormalise(r0), _renormalise(r1)
                        (r2, e2), (r3, e3) = _renormalise(r2), _renormalise(r3)
                        for k, exponent in enumerate((e0, e1, e2, e3)):
                            exponents[k, slot] += exponent
                products[0, slot], products[1, slot] = product(r0), product(r1)
                products[2, slot], products[3, slot] = product(r2), product(r3)
            for k in range(min(4, len(out) - n0)):
                gain = log(load(products, (k, 0), PANEL)) + LN2 * load(exponents, (k, 0), PANEL)
                on = load(states, (n0 + k, first), PANEL) > 0.5
                gain = where(on, load(totals, first, PANEL) - gain, gain)
                store(out, (n0 + k, first), load(visible_bias, first, PANEL) + gain)


@kernel
def flip_gradients(
    n_hidden: int, growth: Array, sides: Array, slopes: Array, by_weight: Array, by_field: Array
) -> None:
    """Pass ``slopes[i, n]``, the loss's derivative by each log-odds, back through `flip_odds`.

    A slope is negative exactly where the bit is on. With u the leading side over the other and
    z = |slope| / (u + E), a weight gets z E, plus the slope itself where the bit is on, and a
    hidden field gets q z (E - 1) from each off bit and -p z (E - 1) from each on bit. This adds to
    ``by_weight`` and overwrites ``by_field``. The padding of ``slopes`` must be zero.
    """
    odds, sums = scratch(growth.dtype, _SIDES, _PAIR), scratch(growth.dtype, _SIDES, _PAIR)
    sizes = scratch(growth.dtype, 1, _ROWS)
    for top in range(0, len(by_field), _ROWS):
        height = min(_ROWS, len(by_field) - top)
        for j in range(0, n_hidden, _PAIR):
            for side in range(2 * height):
                leading, other = 2 * top + side, 2 * top + (side ^ 1)
                store(
                    odds,
                    (side, 0),
                    load(sides, (leading, j), _PAIR) / load(sides, (other, j), _PAIR),
                )
                store(sums, (side, 0), full(sums, 0, _PAIR))
            for i in range(len(growth)):
                e0, e1 = load(growth, (i, j), LANES), load(growth, (i, j + LANES), LANES)
                gain0, gain1 = e0 - 1, e1 - 1
                z0_sum = z1_sum = full(sums, 0, LANES)
                strip = load(slopes, (i, top), _ROWS)
                on_sum = total(minimum(strip, 0))
                bits = pack(strip < 0)
                store(sizes, (0, 0), maximum(strip, -strip))
                for slot in range(height):
                    side = 2 * slot + np.int64(bits & np.uint64(1))
                    bits >>= np.uint64(1)
                    d0 = load(odds, (side, 0), LANES) + e0
                    d1 = load(odds, (side, LANES), LANES) + e1
                    shared = sizes[0, slot] / (d0 * d1)  # one division serves two vectors
                    z0, z1 = shared * d1, shared * d0
                    z0_sum, z1_sum = z0_sum + z0, z1_sum + z1
                    add_to(sums, (side, 0), z0 * gain0)
                    add_to(sums, (side, LANES), z1 * gain1)
                add_to(by_weight, (i, j), z0_sum * e0 + on_sum)
                add_to(by_weight, (i, j + LANES), z1_sum * e1 + on_sum)
            for slot in range(height):
                side = 2 * (top + slot)
                off = load(sides, (side, j), _PAIR) * load(sums, (2 * slot, 0), _PAIR)
                on = load(sides, (side + 1, j), _PAIR) * load(sums, (2 * slot + 1, 0), _PAIR)
                store(by_field, (top + slot, j), off - on)
