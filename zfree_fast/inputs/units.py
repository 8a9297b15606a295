"""Numeric tables whose values are bits, or lie in [0, 1]."""

from ..kernels.layout import Array
from ..runtime.rows import OnEitherDevice, Rows
from .tables import Cell, Table

OVERSHOOT = 1e-6  # MinMaxScaler's rounding can leave the range by this much


def _above(threshold: float, block: Array) -> Array:
    return block > threshold


def _clipped(block: Array) -> Array:
    return block.clip(0, 1)


def _outside(block: Array) -> Array:
    return (block < -OVERSHOOT) | (block > 1 + OVERSHOOT)


def _not_a_bit(block: Array) -> Array:
    return (block != 0) & (block != 1)


def _grey(block: Array) -> Array:
    return (block > OVERSHOOT) & (block < 1 - OVERSHOOT)


def thresholded(table: Table, threshold: float) -> Rows:
    """Read values above ``threshold`` as on, and the rest as off."""
    table = table.numeric()
    table.finite_range()
    return Rows(table.values, decode=OnEitherDevice(_above, threshold))


def unit_values(table: Table) -> tuple[Rows, Cell | None]:
    """Read finite numbers. Also return a cell outside [0, 1], or else clip any overshoot."""
    least, greatest = table.finite_range()
    if least >= 0 and greatest <= 1:
        return Rows(table.values), None
    if outside := table.find(_outside):
        return Rows(table.values), outside
    return Rows(table.values, decode=OnEitherDevice(_clipped)), None


def bits(table: Table, remedy: str) -> Rows:
    """Read zeros and ones; any other value is an error that ends with ``remedy``."""
    is_float = table.values.dtype.kind == "f"
    if is_float and (table.span.are_bits or not table.find(_not_a_bit)):
        return Rows(table.values)
    rows, wrong = unit_values(table)
    if cell := wrong or (is_float and table.find(_grey)):
        raise ValueError(f"{table.describe(cell)}, but only 0 and 1 are allowed. {remedy}")
    return Rows(rows.table, decode=OnEitherDevice(_above, 0.5) if is_float else None)
