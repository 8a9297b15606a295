"""NumPy's masked arrays, whose masks any ordinary conversion would drop."""

from itertools import chain
from typing import Any

import numpy as np

from .cells import EXACT


def unmasked(values: Any) -> Any:
    """Return a masked array, or a list of them, with NaN or None for each masked value."""
    if isinstance(values, list | tuple) and _holds_masks(values):
        return [np.nan if each is np.ma.masked else unmasked(each) for each in values]
    if not isinstance(values, np.ma.MaskedArray) or not np.ma.is_masked(values):
        return values
    kind, data = values.dtype.kind, values.data
    if kind in "bf" or (kind in "iu" and -EXACT < data.min() <= data.max() < EXACT):
        return np.where(values.mask, np.nan, data)
    return np.where(values.mask, np.array(None), data.astype(object))


def _holds_masks(values: list[Any] | tuple[Any, ...]) -> bool:
    kinds = set(map(type, values))
    if kinds and kinds <= {list, tuple}:
        kinds = set(map(type, chain.from_iterable(values)))
    return any(issubclass(kind, np.ma.MaskedArray) for kind in kinds)
