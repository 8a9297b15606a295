"""The energies of rows of bits under dense couplings, at a cost that follows the bits that are on.

The terms are added in the order of `products.affine` and `couplings.energies`, so the results are
theirs to the last bit. No padded copy of the rows is made, and their local fields stay in cache.
"""

import numpy as np

from ..jit import ZERO, inline, kernel
from ..layout import Array, read_only
from ..maths.bit_products import new_words, pack_rows
from ..maths.simd import (
    LANES,
    PANEL,
    add_to,
    full,
    load,
    load_before,
    scratch,
    store,
    to_float,
    total,
    widen,
)
from ..numba_private import trailing_zeros

_HEIGHT = 256  # So many rows share a tile of the couplings.
_ONE = np.uint64(1)


@inline
def _add_picked(words: Array, rows: Array, column: int, local: Array) -> None:
    """Add to each row of ``local`` a panel of the rows that its word picks."""
    if len(local) >= LANES:  # A tile fits the first-level cache only if it is contiguous.
        tile = scratch(rows.dtype, PANEL, PANEL)
        for k in range(len(rows)):
            store(tile, (k, 0), load(rows, (k, column), PANEL))
        rows, column = tile, ZERO
    for row in range(len(local)):
        sums, rest = load(local, (row, 0), PANEL), words[row]
        while rest:
            sums += load(rows, (trailing_zeros(rest), column), PANEL)
            rest &= rest - _ONE
        store(local, (row, 0), sums)


@kernel
def _energies(couplings: Array, fields: Array, bits: Array, words: Array, out: Array) -> None:
    room, sums = scratch(fields.dtype, _HEIGHT, PANEL), scratch(out.dtype, _HEIGHT, LANES)
    width = len(couplings)
    for top in range(0, len(bits), _HEIGHT):
        own = bits[top : top + _HEIGHT]
        local = room[: len(own)]
        pack_rows(own, width, words)
        for row in range(len(own)):
            store(sums, (row, 0), full(sums, 0, LANES))
        for column in range(0, width, PANEL):
            for row in range(len(own)):
                store(local, (row, 0), load(fields, column, PANEL))
            for start in range(0, width, PANEL):
                _add_picked(words[start // PANEL], couplings[start : start + PANEL], column, local)
            for row in range(len(own)):
                for k in range(0, min(PANEL, width - column), LANES):
                    twice = load(local, (row, k), LANES) + load(fields, column + k, LANES)
                    states = to_float(load_before(own, (row, column + k), width, LANES), twice)
                    add_to(sums, (row, 0), widen(states * twice))
        for row in range(len(own)):
            out[top + row] = -0.5 * total(load(sums, (row, 0), LANES))


def bit_energies(couplings: Array, fields: Array, bits: Array) -> Array:
    """Return each row's energy, given padded parameters and unpadded booleans."""
    out, words = np.empty(len(bits)), new_words(_HEIGHT, len(couplings))
    _energies(couplings, fields, read_only(bits, np.uint8), words, out)
    return out
