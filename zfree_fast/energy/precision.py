"""When float32 arithmetic is not enough."""

import math

import numpy as np
from numpy.typing import DTypeLike

from ..kernels.layout import Array
from ..kernels.placement import holding
from ..kernels.rbm.flips import weight_limit

_BIAS_LIMIT = 1e4


def magnitudes(*arrays: Array) -> list[float]:
    """Return each array's greatest magnitude, or NaN if it has one."""
    device = holding(*arrays)
    return device.sums.magnitudes(tuple(map(device.put, arrays)))


def largest(*arrays: Array) -> float:
    """Return the greatest magnitude in some arrays, or NaN if there is one."""
    each = magnitudes(*arrays)
    return math.nan if math.isnan(sum(each)) else max(each)


def working_dtype(wanted: DTypeLike, weights: Array, *biases: Array) -> np.dtype[np.floating]:
    """Return float64 for extreme parameters, whose sums float32 would round away or overflow."""
    if np.dtype(wanted) == np.float32:
        weight, *others = magnitudes(weights, *biases)
        if weight <= weight_limit(np.float32) and all(bias <= _BIAS_LIMIT for bias in others):
            return np.dtype(np.float32)
    return np.dtype(np.float64)
