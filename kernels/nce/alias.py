"""Walker's alias method in integers, so that each item's probability is known exactly.

The table has a power of two of columns, and 2**62 units of mass. A column keeps some of its units
for its own item and gives the rest to one other. Both numbers share a word: one read a draw.
"""

import numpy as np

from ..jit import kernel
from ..layout import Array
from ..maths.philox import philox
from ..maths.simd import LANES, full, lane_numbers, scratch, store
from ..numba_private import trailing_zeros

MASS_BITS = 62
_BLOCK = 256


@kernel
def fill_table(masses: Array, stacks: Array, table: Array) -> None:
    """Spread ``masses``, which it uses up, over the columns. Vose's two stacks share one array."""
    bits = trailing_zeros(len(table))
    capacity, light, heavy = 1 << (MASS_BITS - bits), 0, len(table)
    for item in range(len(table)):
        table[item] = capacity << bits | item
        if masses[item] < capacity:
            stacks[light], light = item, light + 1
        else:
            heavy -= 1
            stacks[heavy] = item
    while light:  # the sums are exact, so a heavy item is left whenever a light one is
        item, donor, light = stacks[light - 1], stacks[heavy], light - 1
        table[item] = masses[item] << bits | donor
        masses[donor] -= capacity - masses[item]
        if masses[donor] < capacity:
            stacks[light], light, heavy = donor, light + 1, heavy + 1


@kernel
def draw_items(table: Array, key: int, step: int, stream: int, out: Array) -> None:
    """Fill ``out`` with the first draws of one stream at one step. A counter gives two draws."""
    words, mask = scratch(np.uint64, 1, _BLOCK)[0], np.uint64(len(table) - 1)
    bits, lane = np.uint64(trailing_zeros(len(table))), lane_numbers(LANES)
    clock = full(lane, stream, LANES), full(lane, step, LANES), full(lane, step >> 32, LANES)
    for start in range(0, len(out), _BLOCK):
        block = out[start : start + _BLOCK]
        for k in range(0, len(block), 2 * LANES):
            a, b, c, d = philox(key, lane + (start + k) // 2, clock[0], clock[1], clock[2])
            store(words, k, a << 32 | b)
            store(words, k + LANES, c << 32 | d)
        for k in range(len(block)):
            column, unit = words[k] & mask, words[k] >> np.uint64(64 - MASS_BITS) >> bits
            word = np.uint64(table[column])
            # Arithmetic, not a branch: a coin toss is mispredicted, which stalls the next reads.
            given = np.uint64(np.int64((word >> bits) - unit - np.uint64(1)) >> 63)
            block[k] = column ^ (column ^ word) & mask & given
