"""An RBM's bit flips with no exp or log in the rows x visible x hidden loop.

Let a be a hidden unit's field, p = sigmoid(a), q = 1 - p and E = exp(w). Turning a visible bit on
multiplies the unnormalised probability by q + p E for each hidden unit, and turning it off by
q + p / E. The multipliers limit both passes, so both take hidden units in pairs:

- forward, ``(q + p E) (q' + p' E') = (q / p + E) (p p' E' + p q')`` trades a product for a sum;
- backward, one division serves two denominators.

All this needs |w| <= `weight_limit`; `rbm_flips_direct` serves the rest.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from ..jit import inline, kernel
from ..layout import Array, empty
from ..maths.functions import LN2, exp, log, maximum, minimum, split
from ..maths.simd import (
    LANES,
    PANEL,
    TWO_REGISTERS,
    add_to,
    full,
    join,
    load,
    pack,
    peak,
    scratch,
    store,
    total,
    transpose_tile,
    where,
)
from ..maths.vector import Lanes

_UNITS = 256  # hidden units whose E and 1 / E stay in the first-level cache in the forward pass
_TILE, _SIDES = 2 * _UNITS, 2 * LANES
PAIR = 3 * LANES  # the terms q / p, p p' and p q' of one pair, for `LANES` rows


@cache
def weight_limit(dtype: Any) -> float:
    """Return the |w| whose exponential can be raised to the fourth power, with room to spare."""
    return float(math.floor(math.log(np.finfo(dtype).max) / 4) - 2)


@kernel
def fill_growth(weights: Array, growth: Array) -> None:
    """Write E for each weight."""
    for i in range(len(weights)):
        for j in range(0, weights.shape[1], PANEL):
            store(growth, (i, j), exp(load(weights, (i, j), PANEL)))


@inline
def _hidden_odds(field: Lanes, limit: float) -> Lanes:
    """Return p / q. Past twice the limit, no weight can move a hidden unit."""
    return exp(minimum(maximum(field, -2 * limit), 2 * limit))


def empty_terms(fields: Array) -> Array:
    """Allocate the workspace of `flip_odds`."""
    return empty(-(-len(fields) // LANES), fields.shape[1] // 2 * PAIR, fields.dtype)


@inline
def _fill_terms(n_hidden: int, limit: float, fields: Array, terms: Array) -> None:
    tile = scratch(fields.dtype, LANES, LANES)
    for group in range(len(terms)):
        for start in range(0, n_hidden, LANES):
            transpose_tile(fields, (group * LANES, start), tile, (0, 0))
            for j in range(0, LANES, 2):
                first = _hidden_odds(load(tile, (j, 0), LANES), limit)
                second = _hidden_odds(load(tile, (j + 1, 0), LANES), limit)
                at, mixed = (start + j) // 2 * PAIR, first / ((1 + first) * (1 + second))
                store(terms, (group, at), 1 / first)
                store(terms, (group, at + LANES), mixed * second)
                store(terms, (group, at + 2 * LANES), mixed)


@inline
def _fill_tile(growth: Array, first: int, start: int, n_pairs: int, tile: Array) -> Any:
    """Write E and 1 / E with lanes along the visible units; return at least the largest |w|."""
    largest = full(tile, 2, LANES)
    for j in range(0, 2 * n_pairs, LANES):
        transpose_tile(growth, (first, start + j), tile, (j, 0))
    for j in range(2 * n_pairs):
        rise = load(tile, (j, 0), LANES)
        store(tile, (_UNITS + j, 0), 1 / rise)
        largest = maximum(largest, maximum(rise, 1 / rise))
    return peak(log(largest))


@inline
def _pair_factor(tile: Array, pair: int, terms: Array, row: int, on: Lanes) -> Lanes:
    j, at = 2 * pair, pair * PAIR + row
    first = where(on, load(tile, (_UNITS + j, 0), LANES), load(tile, (j, 0), LANES))
    second = where(on, load(tile, (_UNITS + j + 1, 0), LANES), load(tile, (j + 1, 0), LANES))
    ratio, both, mixed = np.uint64(at), np.uint64(at + LANES), np.uint64(at + 2 * LANES)
    return (terms[ratio] + first) * (terms[both] * second + terms[mixed])


@inline
def _is_on(states: Array, row: int, first: int) -> Lanes:
    return load(states, (min(row, len(states) - 1), first), LANES) > 0.5


@kernel
def flip_odds(
    n_hidden: int,
    limit: float,
    growth: Array,
    visible_bias: Array,
    states: Array,
    fields: Array,
    terms: Array,
    out: Array,
) -> None:
    """Write each bit's log-odds given the rest of its row. Four rows share each load of E."""
    tile, gains = scratch(out.dtype, _TILE, LANES), scratch(out.dtype, 1, PANEL)
    _fill_terms(n_hidden, limit, fields, terms)
    for row in range(len(out)):
        for first in range(0, out.shape[1], PANEL):
            store(out, (row, first), load(visible_bias, first, PANEL))
    for start in range(0, n_hidden, _UNITS):
        n_pairs = (min(_UNITS, n_hidden - start) + 1) // 2
        for first in range(0, len(growth), LANES):
            # A factor lies between 1 and its E, so this many pairs cannot leave the range.
            run = max(1, int(2 * limit / _fill_tile(growth, first, start, n_pairs, tile)))
            for top in range(0, len(out), 4):
                own = terms[top // LANES, start // 2 * PAIR + top % LANES :]
                on0, on1 = _is_on(states, top, first), _is_on(states, top + 1, first)
                on2, on3 = _is_on(states, top + 2, first), _is_on(states, top + 3, first)
                product, exponent, pair = full(out, 1, PANEL), full(out, 0, PANEL), 0
                while pair < n_pairs:
                    stop = min(pair + run, n_pairs)
                    while pair < stop:
                        f0 = _pair_factor(tile, pair, own, 0, on0)
                        f1 = _pair_factor(tile, pair, own, 1, on1)
                        f2 = _pair_factor(tile, pair, own, 2, on2)
                        f3 = _pair_factor(tile, pair, own, 3, on3)
                        product, pair = product * join(join(f0, f1), join(f2, f3)), pair + 1
                    if pair < n_pairs:
                        product, shift = split(product)
                        exponent += shift
                store(gains, (0, 0), log(product) + LN2 * exponent)
                for k in range(min(4, len(out) - top)):
                    gain = load(gains, (0, k * LANES), LANES)
                    add_to(
                        out, (top + k, first), where(_is_on(states, top + k, first), -gain, gain)
                    )


@inline
def _pass_back(
    limit: float,
    inputs: tuple[Array, Array, Array],
    outputs: tuple[Array, Array],
    corner: tuple[int, int],
    half: int,
) -> None:
    """Do `flip_gradients` for `LANES` rows and ``2 * half`` hidden units."""
    (growth, fields, slopes), (by_weight, by_field), (top, j) = inputs, outputs, corner
    odds, sums = scratch(growth.dtype, _SIDES, PANEL), scratch(growth.dtype, _SIDES, PANEL)
    sizes, height = scratch(growth.dtype, 1, LANES), min(LANES, len(fields) - top)
    for row in range(height):  # side 2 n + bit holds what row n needs for that value of a bit
        for k in range(0, 2 * half, half):
            ratio = _hidden_odds(load(fields, (top + row, j + k), half), limit)
            store(odds, (2 * row, k), 1 / ratio)
            store(odds, (2 * row + 1, k), ratio)
            store(sums, (2 * row, k), full(sums, 0, half))
            store(sums, (2 * row + 1, k), full(sums, 0, half))
    for i in range(len(growth)):
        e0, e1 = load(growth, (i, j), half), load(growth, (i, j + half), half)
        z0_sum = z1_sum = full(sums, 0, half)
        strip = load(slopes, (i, top), LANES)
        bits: Any = np.int64(pack(strip < 0))
        store(sizes, (0, 0), maximum(strip, -strip))
        for row in range(height):
            side, bits = 2 * row + (bits & 1), bits >> 1
            d0, d1 = load(odds, (side, 0), half) + e0, load(odds, (side, half), half) + e1
            shared = sizes[0, row] / (d0 * d1)
            z0, z1 = shared * d1, shared * d0
            z0_sum, z1_sum = z0_sum + z0, z1_sum + z1
            add_to(sums, (side, 0), z0 * (e0 - 1))
            add_to(sums, (side, half), z1 * (e1 - 1))
        add_to(by_weight, (i, j), z0_sum * e0)
        add_to(by_weight, (i, j + half), z1_sum * e1)
    for row in range(height):
        for k in range(0, 2 * half, half):
            off, on = load(sums, (2 * row, k), half), load(sums, (2 * row + 1, k), half)
            ratio = load(odds, (2 * row + 1, k), half)
            store(by_field, (top + row, j + k), (off - ratio * on) / (1 + ratio))


@kernel
def flip_gradients(
    n_hidden: int,
    limit: float,
    growth: Array,
    fields: Array,
    slopes: Array,
    by_weight: Array,
    by_field: Array,
) -> None:
    """Pass ``slopes[i, n]``, the loss's derivative by each log-odds, back through `flip_odds`.

    A slope is negative exactly where the bit is on. Let u be q / p for an off bit and p / q for an
    on bit, and z = |slope| / (u + E). A weight gets z E, plus the slope itself where the bit is on.
    A hidden field gets q z (E - 1) from each off bit and -p z (E - 1) from each on bit. The padding
    of ``slopes`` must be zero, and that of ``by_field`` may be left unwritten.
    """
    for i in range(len(growth)):
        on_sums = full(slopes, 0, LANES)
        for top in range(0, len(fields), LANES):
            on_sums += minimum(load(slopes, (i, top), LANES), 0)
        for j in range(0, growth.shape[1], PANEL):
            store(by_weight, (i, j), full(by_weight, total(on_sums), PANEL))
    inputs, outputs = (growth, fields, slopes), (by_weight, by_field)
    for top in range(0, len(fields), LANES):
        for j in range(0, n_hidden, 2 * TWO_REGISTERS):
            if n_hidden - j > 2 * LANES:
                _pass_back(limit, inputs, outputs, (top, j), TWO_REGISTERS)
            else:
                _pass_back(limit, inputs, outputs, (top, j), LANES)
