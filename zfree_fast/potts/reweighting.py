"""Weights that discount rows for their near repeats."""

import math

import numpy as np

from ..inputs.categories import MISSING
from ..kernels.layout import Array
from ..runtime.blocking import Sums
from ..runtime.rows import slices
from ..runtime.threads import Threads

_COMPARED_ROWS = 128  # stay in cache while every earlier row passes them


def identity_weights(codes: Array, identity: float, engine: Threads) -> Array:
    """Return 1 / the number of rows, itself included, that share that much of each row."""
    (n_rows, width), device = codes.shape, engine.device
    most = width - math.ceil(round(identity * width, 9))  # 0.07 * 100 is just over 7
    codes = codes + np.uint16(1) if codes.max() == MISSING else codes  # which wraps round to 0
    packed = device.pad(codes, np.min_scalar_type(codes.max()))

    def part(rows: slice) -> Sums:
        counts = device.xp.zeros(n_rows, np.int64)
        device.identity.count_neighbours(packed, (rows.start, rows.stop), most, counts)
        return 0.0, (counts,)

    blocks = slices(n_rows, _COMPARED_ROWS * device.speed)
    return 1 / (1 + device.get(engine.sum(part, blocks)[1][0]))
