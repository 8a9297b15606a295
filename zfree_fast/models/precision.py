"""When float32 arithmetic is not enough."""

import numpy as np
from numpy.typing import DTypeLike

from ..kernels.layout import Array
from ..kernels.rbm.flips import weight_limit

_BIAS_LIMIT = 1e4


def largest(values: Array) -> float:
    """Return the greatest magnitude, without a temporary array; NaN if there is one."""
    return float(np.maximum(values.max(), -values.min())) if values.size else 0.0


def working_dtype(wanted: DTypeLike, weights: Array, *biases: Array) -> np.dtype[np.floating]:
    """Return float64 for extreme parameters, whose sums float32 would round away or overflow."""
    mild = np.dtype(wanted) == np.float32 and largest(weights) <= weight_limit(np.float32)
    if mild and all(largest(bias) <= _BIAS_LIMIT for bias in biases):
        return np.dtype(np.float32)
    return np.dtype(np.float64)
