"""Checks on parameters and graphs that users pass in."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..kernels.layout import Array
from ..kernels.placement import holding
from .masks import unmasked

_FLOAT32 = np.dtype(np.float32)


def numbers(values: Any, name: str, ndim: int) -> Array:
    """Return a real array of ``ndim`` dimensions, without reading its values."""
    array = values if type(values) is np.ndarray else holding(values).put(unmasked(values))
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not values of dtype {array.dtype}.")
    if array.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} dimension(s), but its shape is {array.shape}.")
    return array


def finite(values: Any, name: str, ndim: int) -> Array:
    """Return a real array of ``ndim`` dimensions, and refuse NaN and infinity."""
    array = numbers(values, name, ndim)
    if np.count_nonzero(np.isfinite(array)) < array.size:
        raise ValueError(
            f"{name} holds NaN or infinity, or is masked, and every value must be finite."
        )
    return array


def precision(*arrays: Array) -> type[np.floating[Any]]:
    """Return float32 if all the arrays are, and float64 otherwise."""
    for array in arrays:
        if array.dtype != _FLOAT32:
            return np.float64
    return np.float32


def read_shaped(sizes: dict[str, int], **named: tuple[Any, str]) -> Iterator[Array]:
    """Yield finite parameters. Each has a letter for each dimension, whose size may be known."""
    for name, (values, letters) in named.items():
        array = finite(values, name, len(letters))
        shape = tuple(map(sizes.setdefault, letters, array.shape))
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, but the model needs {shape}.")
        yield array


def read_arrays(**named: tuple[Any, str]) -> tuple[Array, ...]:
    """Return finite float64 parameters of matching shapes, none of which may be empty."""
    arrays = tuple(each.astype(np.float64, copy=False) for each in read_shaped({}, **named))
    if empty := [name for name, each in zip(named, arrays, strict=True) if not each.size]:
        raise ValueError(f"{empty[0]} is empty, which no parameter may be.")
    return arrays
