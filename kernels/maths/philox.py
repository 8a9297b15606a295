"""Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (2011).

A draw is a pure function of a key and a position, so no thread count or work order can change it.
"""

import numpy as np

from ..jit import inline
from .functions import exp, log
from .simd import LANES, full, join, lane_numbers, to_float, where
from .vector import Lanes

_WORD, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)
_MULTIPLIER_0, _MULTIPLIER_1 = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEP_0, _KEY_STEP_1 = np.uint64(0x9E3779B9), np.uint64(0xBB67AE85)


@inline
def philox(key: int, a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Encrypt the counter (a, b, c, d): 32-bit words held in uint64 scalars or vectors."""
    key_0, key_1 = np.uint64(key), np.uint64(key) >> _HALF
    for _ in range(10):  # the high halves hold rubbish, which each multiplication ignores
        first, second = (a & _WORD) * _MULTIPLIER_0, (c & _WORD) * _MULTIPLIER_1
        a, b, c, d = (second >> _HALF) ^ b ^ key_0, second, (first >> _HALF) ^ d ^ key_1, first
        key_0, key_1 = key_0 + _KEY_STEP_0, key_1 + _KEY_STEP_1
    return a & _WORD, b & _WORD, c & _WORD, d & _WORD


@inline
def uniforms(key: int, step: int, row: int, start: int, like: Lanes) -> Lanes:
    """Return the draws in (0, 1) at positions ``start`` to ``start + 64`` of one row at one step.

    Position 64 p + 16 w + k is the top 23 bits of word w of the counter (16 p + k, row, step's low
    word, step's high word). Both precisions get the same values.
    """
    position = lane_numbers(LANES) + (start >> 2)
    a, b, c, d = philox(
        key,
        position,
        full(position, row, LANES),
        full(position, step, LANES),
        full(position, step >> 32, LANES),
    )
    return to_float(join(join(a, b), join(c, d)) >> 9, like) * 2.0**-23 + 2.0**-24


@inline
def uniforms_at(key: int, steps: Lanes, rows: Lanes, positions: Lanes, like: Lanes) -> Lanes:
    """Return one of the draws of `uniforms` in each lane, at a counter's whole cost for each."""
    a, b, c, d = philox(key, positions >> 6 << 4 | positions & 15, rows, steps, steps >> 32)
    is_odd = (positions & 16) != 0
    word = where((positions & 32) != 0, where(is_odd, d, c), where(is_odd, b, a))
    return to_float(word >> 9, like) * 2.0**-23 + 2.0**-24


@inline
def logit(uniform: Lanes) -> Lanes:
    """Return the field above which `comes_on` holds, which is known before the field is."""
    return log(uniform / (1 - uniform))


@inline
def comes_on(fields: Lanes, uniform: Lanes) -> Lanes:
    """Return where ``uniform`` is below sigmoid(fields), without dividing."""
    return uniform * exp(-fields) + uniform < 1


@inline
def bernoulli(fields: Lanes, uniform: Lanes) -> Lanes:
    """Return `comes_on` as ones and zeros."""
    return where(comes_on(fields, uniform), full(fields, 1, 64), 0)


def new_key(rng: np.random.Generator) -> int:
    """Return a key for the kernels' generator, leaving room to count up from it."""
    return int(rng.integers(1 << 62))
