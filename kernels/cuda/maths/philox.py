"""The CPU's random stream, one counter a thread."""

import numpy as np

from ...maths import philox as cpu
from ..runtime import device_function

_philox = device_function(cpu.philox)
_HALF, _SPARE_BITS = np.uint64(32), np.uint64(9)
_UNIT, _HALF_UNIT = np.float32(2.0**-23), np.float32(2.0**-24)


@device_function
def words(key: int, step: int, row: int, counter: int) -> tuple[int, int, int, int]:
    """Return the four 32-bit words of one counter, as uint64."""
    clock = np.uint64(step)
    return _philox(key, np.uint64(counter), np.uint64(row), clock, clock >> _HALF)


@device_function
def to_uniform(word: int) -> float:
    """Return the float32 in (0, 1) that a word stands for."""
    return np.float32(np.uint32(word >> _SPARE_BITS)) * _UNIT + _HALF_UNIT


@device_function
def uniform(key: int, step: int, row: int, position: int) -> float:
    """Return one of the draws of the CPU's `uniforms`."""
    a, b, c, d = words(key, step, row, position >> 6 << 4 | position & 15)
    if position & 32:
        return to_uniform(d if position & 16 else c)
    return to_uniform(b if position & 16 else a)
