"""Weights that discount rows for their near repeats."""

import math

import numpy as np

from ..inputs.categories import MISSING
from ..kernels.layout import Array
from ..runtime.blocking import Sums
from ..runtime.rows import slices
from ..runtime.threads import Threads

# This many rows stay in cache while every earlier row is compared with them.
_COMPARED_ROWS = 128


def identity_weights(codes: Array, identity: float, engine: Threads) -> Array:
    """Return 1 / the number of rows, itself included, that share that much of each row."""
    n_rows, width = codes.shape
    device = engine.device
    # The rounding is for products such as 0.07 * 100, which is just over 7.
    most = width - math.ceil(round(identity * width, 9))
    if codes.max() == MISSING:
        codes = codes + np.uint16(1)  # MISSING wraps round to 0, so a narrow dtype still serves.
    packed = device.pad(codes, np.min_scalar_type(codes.max()))

    def part(rows: slice) -> Sums:
        counts = device.xp.zeros(n_rows, np.int64)
        device.identity.count_neighbours(packed, (rows.start, rows.stop), most, counts)
        return 0.0, (counts,)

    blocks = slices(n_rows, _COMPARED_ROWS * device.speed)
    return 1 / (1 + device.get(engine.sum(part, blocks)[1][0]))
