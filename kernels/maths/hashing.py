"""A hash that reads an array as fast as memory supplies it.

Each block gets the NH hash of UMAC (Black and others, 1999), under which two different blocks agree
with a chance of 2 ** -32 over the choice of keys. A mixing step chains the blocks in order.
"""

import numpy as np

from ..jit import kernel
from ..layout import Array

BLOCK_WORDS = 1024
_HALF = BLOCK_WORDS // 2
KEYS = np.random.default_rng(0).integers(1 << 32, size=BLOCK_WORDS, dtype=np.uint32)
MIXER = np.uint64(0x9E3779B97F4A7C15)


@kernel
def hash_blocks(words: Array) -> np.uint64:
    """Return the hash of the whole blocks in a vector of uint32."""
    state = np.uint64(0)
    for start in range(0, len(words) - BLOCK_WORDS + 1, BLOCK_WORDS):
        block = words[start : start + BLOCK_WORDS]
        for k in range(_HALF):
            first = np.uint32(block[k] + KEYS[k])
            second = np.uint32(block[_HALF + k] + KEYS[_HALF + k])
            state += np.uint64(first) * np.uint64(second)
        state = (state ^ (state >> np.uint64(32))) * MIXER
    return state
