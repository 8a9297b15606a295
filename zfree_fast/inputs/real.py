"""Tables of real numbers: their moments, and the coordinates in which they are fitted."""

from functools import partial
from typing import Any

import numpy as np

from ..runtime.rows import Rows
from .tables import Table
from .weights import read_weights

ROUNDING = 16 * float(np.finfo(np.float64).eps)
GREATEST = 1e100  # of a value or a reciprocal scale, so that squares and precisions stay in range

as_float64 = partial(np.ascontiguousarray, dtype=np.float64)


def real_rows(table: Table, sample_weight: Any = None) -> Rows:
    """Read finite numbers as float64, and leave out the rows of no weight."""
    table = table.numeric()
    if max(map(abs, table.finite_range())) > GREATEST:
        cell = table.find(lambda block: abs(block) > GREATEST)
        assert cell is not None
        raise ValueError(f"{table.describe(cell)}, beyond the limit of {GREATEST:g}. Rescale it.")
    return counted(table.values, sample_weight, as_float64)


def counted(values: Any, sample_weight: Any, decode: Any = None) -> Rows:
    """Return the rows of positive weight."""
    return Rows(values, read_weights(sample_weight, values.shape[0]), decode).counted()
