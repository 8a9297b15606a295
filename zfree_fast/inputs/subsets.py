"""The ``blocks`` of generalised pseudolikelihood."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..kernels.layout import Array

MOST_BITS = 20


def _is_list(value: Any) -> bool:
    sized = isinstance(value, Collection) and getattr(value, "ndim", 1) > 0
    return sized and not isinstance(value, str | bytes | Mapping)


def _check_size(size: int, what: str) -> None:
    if size > MOST_BITS:
        raise ValueError(
            f"{what} has {size} bits, and the limit is {MOST_BITS}, because the loss sums over "
            f"all 2 ** {size} of its states. Use smaller blocks, which may overlap."
        )


def _position(item: Any, where: str, width: int, places: dict[Any, int]) -> int:
    if isinstance(item, Hashable) and item in places:
        return places[item]
    if isinstance(item, str):
        raise ValueError(f"{where} holds {str(item)!r}, but X has no column of that name.")
    if isinstance(item, bool) or not isinstance(item, Real) or item % 1:
        raise ValueError(f"{where} holds {item!r}, which is neither a column's index nor its name.")
    if not 0 <= float(item) < width:
        raise ValueError(
            f"{where} holds the index {item}, which is out of range: X has {width} columns, "
            f"numbered 0 to {width - 1}."
        )
    return int(float(item))


def _named_places(blocks: Any, names: list[Any]) -> dict[Any, int]:
    """Return each label's column. Integers are labels if they cannot all be positions."""
    places = {name: place for place, name in enumerate(names)}
    items = (item for block in blocks if len(block) <= MOST_BITS for item in block)
    integers = {item for item in items if isinstance(item, Integral)}
    if not integers <= places.keys() or all(places[item] == item for item in integers):
        return {name: place for name, place in places.items() if not isinstance(name, Real)}
    if all(0 <= int(item) < len(names) for item in integers):
        raise ValueError(
            "The numbers in blocks may be the labels of X's columns or their positions, which "
            "differ. Name the columns with strings, or pass X as an array."
        )
    return places


def read_blocks(blocks: Any, width: int, names: list[Any] | None) -> list[Array]:
    """Return each block's columns, and then a singleton for each column that is in none."""
    if not _is_list(blocks) or not all(map(_is_list, blocks)):
        raise ValueError(
            "blocks must be a list of lists of columns, such as [[0, 1], [1, 2]], "
            f"not {blocks!r:.80}."
        )
    places = _named_places(blocks, names or [])
    subsets, alone = [], np.ones(width, bool)
    for number, block in enumerate(blocks):
        where = f"blocks[{number}]"
        if not len(block):
            raise ValueError(f"{where} is empty. Remove it, or list its columns.")
        _check_size(len(block), where)
        columns = [_position(item, where, width, places) for item in block]
        column, count = Counter(columns).most_common(1)[0]
        if count > 1:
            label = repr(names[column]) if names else column
            raise ValueError(f"Column {label} is repeated in {where}. List it once in each block.")
        subsets.append(np.sort(columns))
        alone[columns] = False
    return subsets + list(np.flatnonzero(alone)[:, None])


def within(subsets: list[Array], keep: Array) -> list[Array]:
    """Return what is left of some blocks among the columns that a mask keeps, renumbered."""
    numbers = np.cumsum(keep) - 1
    return [numbers[subset[keep[subset]]] for subset in subsets if keep[subset].any()]


def read_pair(value: Any, name: str) -> tuple[int, int]:
    """Return (rows, columns) from two positive integers, or from one that stands for both."""
    pair = tuple(value) if _is_list(value) else (value, value)
    if len(pair) != 2 or not all(isinstance(each, Integral) and int(each) > 0 for each in pair):
        raise ValueError(f"{name} must be a positive integer or a pair of them, not {value!r}.")
    return int(pair[0]), int(pair[1])


def image_windows(
    shape: int | tuple[int, int], size: int | tuple[int, int] = 2, stride: int | tuple[int, int] = 1
) -> list[list[int]]:
    """Return the pixels of each window of an image, to pass as ``blocks``.

    Parameters
    ----------
    shape : int or (int, int)
        The images' height and width. Their pixels are numbered row by row, as by ``reshape``.
    size : int or (int, int), default=2
        A window's height and width: at most 20 pixels in all.
    stride : int or (int, int), default=1
        The step between windows. They overlap if it is less than ``size``.

    Returns
    -------
    list of list of int
        The windows that lie wholly inside the image.

    Examples
    --------
    >>> from zfree_fast import image_windows
    >>> image_windows((2, 3), size=2)
    [[0, 1, 3, 4], [1, 2, 4, 5]]
    """
    shape, size = read_pair(shape, "shape"), read_pair(size, "size")
    down, across = read_pair(stride, "stride")
    _check_size(size[0] * size[1], f"A window of size {size}")
    if size[0] > shape[0] or size[1] > shape[1]:
        raise ValueError(f"A window of size {size} does not fit in an image of shape {shape}.")
    windows = sliding_window_view(np.arange(shape[0] * shape[1]).reshape(shape), size)
    return windows[::down, ::across].reshape(-1, size[0] * size[1]).tolist()
