"""What the checks of a table need to know about its cells, from one pass over them."""

from typing import Any, NamedTuple

from ..jit import kernel
from ..layout import Array, read_only
from .functions import maximum, minimum
from .simd import LANES, full, lane_numbers, load, load_before, peak, to_float, total, where
from .vector import Lanes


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
    last: Lanes = where(is_left, load_before(values, whole, len(values), LANES), low)
    for start in range(0, whole + 1, LANES):
        some = load(values, start, LANES) if start < whole else last
        low, high = minimum(low, some), maximum(high, some)
        missing = where(some != some, some, missing)
        strays = where((some != 0) & (some != 1), 1, strays)
    poison = total(missing)
    return poison - peak(-low), poison + peak(high), total(strays) == 0


def value_range(values: Array) -> Range:
    """Return the range of an array that is not empty."""
    if values.dtype.char in "fd" and values.dtype.isnative and values.flags.forc:
        return Range(*_float_range(read_only(values.ravel("K"), values.dtype)))
    return Range.between(values.min(), values.max())
