"""Weights that discount rows for their near repeats."""

import math

import numpy as np

from ..engines.blocking import Sums
from ..engines.rows import slices
from ..engines.threads import Threads
from ..kernels.device import CPU
from ..kernels.layout import Array
from ..kernels.potts.identity import count_neighbours

_COMPARED_ROWS = 128  # stay in cache while every earlier row passes them


def identity_weights(codes: Array, identity: float, engine: Threads) -> Array:
    """Return 1 / the number of rows, itself included, that share that much of each row."""
    n_rows, width = codes.shape
    most = width - math.ceil(round(identity * width, 9))  # 0.07 * 100 is just over 7
    packed = CPU.pad(codes, np.min_scalar_type(codes.max()))

    def part(rows: slice) -> Sums:
        counts = np.zeros(n_rows, np.int64)
        count_neighbours(packed, (rows.start, rows.stop), most, counts)
        return 0.0, (counts,)

    return 1 / (1 + engine.sum(part, slices(n_rows, _COMPARED_ROWS))[1][0])
