"""The CPU's normal draws, one a thread."""

import math

import numpy as np

from ...maths import normal as cpu
from ..runtime import device_function
from .functions import HALF, TWO, ZERO
from .philox import uniform

_PI, _SINE = np.float32(math.pi), tuple(map(np.float32, cpu.SINE[-7:]))


@device_function
def normal(key: int, step: int, row: int, position: int) -> float:
    """Return one of the draws of the CPU's `normals`, to float32 precision."""
    radius = math.sqrt(-TWO * math.log(uniform(key, step, 2 * row, position)))
    angle, ratio = _PI * (uniform(key, step, 2 * row + 1, position) - HALF), ZERO
    for coefficient in _SINE:  # libdevice's sine needs a stack frame and float64, for huge angles
        ratio = ratio * angle * angle + coefficient
    return radius * angle * ratio
