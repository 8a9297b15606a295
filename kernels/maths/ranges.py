"""What the checks of a table need to know about its cells, from one pass over them."""

from typing import Any, NamedTuple

import numpy as np

from ..jit import kernel
from ..layout import Array, empty, read_only
from .functions import maximum, minimum
from .simd import LANES, full, lane_numbers, load, load_before, peak, store, to_float, total, where
from .vector import Lanes

_TILE_ROWS = 32
_NARROW = 32  # With fewer columns, NumPy finds their ranges sooner in a copy by column.


class Range(NamedTuple):
    """The least and the greatest of some values, which are both NaN if any value is."""

    least: Any
    greatest: Any
    are_bits: bool  # If this is true, every value is 0 or 1. If it is false, they still may be.

    @classmethod
    def between(cls, least: Any, greatest: Any) -> "Range":
        """Return the range of values that are known only by two NumPy scalars."""
        are_bits = least.dtype.kind != "f" and least >= 0 and greatest <= 1
        return cls(least.item(), greatest.item(), bool(are_bits))

    def joined(self, other: "Range") -> "Range":
        """Return the range of these values and some others."""
        if other.least != other.least:
            return other
        least, greatest = min(self.least, other.least), max(self.greatest, other.greatest)
        return Range(least, greatest, self.are_bits and other.are_bits)


@kernel
def _float_range(values: Array) -> tuple[float, float, bool]:
    low = high = full(values, values[0], LANES)
    missing = strays = full(values, 0, LANES)
    whole = len(values) - len(values) % LANES
    is_left = to_float(lane_numbers(LANES), values) < len(values) - whole
    tail = load_before(values, min(whole, len(values) - 1), len(values), LANES)
    last: Lanes = where(is_left, tail, low)
    for start in range(0, whole + 1, LANES):
        some = load(values, start, LANES) if start < whole else last
        low, high = minimum(low, some), maximum(high, some)
        missing = where(some != some, some, missing)
        strays = where((some != 0) & (some != 1), 1, strays)
    poison = total(missing)
    return poison - peak(-low), poison + peak(high), total(strays) == 0


@kernel
def _widen(values: Array, ends: Array) -> None:
    """Move each column's low and high end out to its values, which a NaN never does."""
    for top in range(0, len(values), _TILE_ROWS):
        for column in range(0, values.shape[1], LANES):
            low, high = load(ends, (0, column), LANES), load(ends, (1, column), LANES)
            for row in range(top, min(top + _TILE_ROWS, len(values))):
                some = load_before(values, (row, column), values.shape[1], LANES)
                low, high = minimum(low, some), maximum(high, some)
            store(ends, (0, column), low)
            store(ends, (1, column), high)


def column_ranges(values: Array) -> Array:
    """Return each column's least and greatest number in float64, or NaN if it has none."""
    if values.dtype.char in "fd" and values.dtype.isnative and not values.flags.f_contiguous:
        ends = empty(2, values.shape[1], values.dtype, LANES)
        ends[0], ends[1] = np.inf, -np.inf
        _widen(read_only(values, values.dtype), ends)
        ends = ends[:, : values.shape[1]].astype(np.float64)
        return np.where(ends[0] <= ends[1], ends, np.nan)
    values = np.asfortranarray(values) if values.shape[1] < _NARROW else values
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)], np.float64)


def value_range(values: Array) -> Range:
    """Return the range of an array that is not empty."""
    if values.dtype.char in "fd" and values.dtype.isnative and values.flags.forc:
        return Range(*_float_range(read_only(values.ravel("K"), values.dtype)))
    return Range.between(values.min(), values.max())
