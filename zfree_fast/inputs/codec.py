"""The one codec: any cells as codes into their distinct values.

`factorise` leaves the pass over the cells to their own library. All that Python then asks, such as
whether a cell is blank or which state it is, it asks once of each distinct value.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from numbers import Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ..kernels.layout import Array
from ..runtime.rows import slices
from .cells import as_category

# Comparing text with up to this many values, from a sample, is quicker than hashing or sorting it.
_FEW_VALUES = 8
_SAMPLED_CELLS = 251
_BLOCK_CELLS = 1 << 15


@dataclass(frozen=True)
class Encoded:
    """The cells ``distinct[codes]``, of any shape. Each value in ``distinct`` occurs."""

    codes: Array
    distinct: Array

    @property
    def shape(self) -> tuple[int, ...]:
        """The cells' shape."""
        return self.codes.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The cells' type."""
        return self.distinct.dtype

    def __getitem__(self, index: Any) -> Array:
        return self.distinct[self.codes[index]]

    @cached_property
    def meanings(self) -> list[Any]:
        """Each distinct value as a category, or None if it is blank."""
        return list(map(as_category, self.distinct.tolist()))

    def spread(self, results: Any, dtype: Any = None) -> Array:
        """Return a result for each cell, given one for each distinct value."""
        return np.asarray(results, dtype)[self.codes]

    def counts(self) -> Counter[Any]:
        """Return how often each value occurs, in the order in which they first do."""
        _, firsts, sizes = np.unique(self.codes, return_index=True, return_counts=True)
        order, counts = np.argsort(firsts), Counter[Any]()
        for value, size in zip(self.distinct[order].tolist(), sizes[order].tolist(), strict=True):
            counts[value] += size
        return counts


def objects(values: Iterable[Any]) -> Array:
    """Return some values as a vector, with none converted or unpacked."""
    return np.fromiter(values, object)


def code_type(n_codes: int) -> np.dtype[Any]:
    """Return the narrowest signed integer that can count so many values."""
    return np.min_scalar_type(-n_codes - 1)


def picked(values: Array, codes: Array) -> Encoded:
    """Return the cells ``values[codes]``, without the values that no cell holds."""
    used = factorise(codes)
    return Encoded(used.codes, values[used.distinct])


def side_by_side(columns: list[Encoded]) -> Encoded:
    """Return some columns as one table of objects."""
    merged = factorise(np.concatenate([column.distinct for column in columns], dtype=object))
    codes = np.empty((len(columns), len(columns[0].codes)), code_type(len(merged.distinct)))
    places, first = merged.codes.astype(codes.dtype), 0
    for out, column in zip(codes, columns, strict=True):
        out[:] = places[first:].take(column.codes)
        first += len(column.distinct)
    return Encoded(codes.T, merged.distinct)


def factorise(cells: Any) -> Encoded:
    """Encode an array of any shape, a narwhals Series, or a pandas Series, unless that is done.

    An array's distinct values keep its dtype, and are sorted if they are numbers. A Series' are
    objects, among which its nulls are None.
    """
    if isinstance(cells, Encoded):
        return cells
    if not isinstance(cells, np.ndarray):
        codes, values = _of_narwhals(cells) if isinstance(cells, nw.Series) else _of_pandas(cells)
        return picked(objects([*values, None]), codes)
    flat, kind = np.asarray(cells).ravel(), cells.dtype.kind
    if kind == "O":
        codes, distinct = _of_objects(flat.tolist())
    elif kind in "biu" and len(flat):
        codes, distinct = _of_integers(flat)
    elif kind in "SU" and len(flat) > _BLOCK_CELLS:
        codes, distinct = _of_strings(flat)
    else:
        codes, distinct = _by_sorting(flat)
    return Encoded(codes.reshape(cells.shape), distinct)


def _by_sorting(cells: Array) -> tuple[Array, Array]:
    distinct, codes = np.unique(cells, return_inverse=True)
    return codes.astype(code_type(len(distinct))), distinct


def _by_hashing(keys: Iterable[Any]) -> tuple[Array, list[Any]]:
    code_of = defaultdict[Any, int](count().__next__)
    codes = np.fromiter(map(code_of.__getitem__, keys), np.intp)
    return codes.astype(code_type(len(code_of))), list(code_of)


def _of_objects(cells: list[Any]) -> tuple[Array, Array]:
    try:
        codes, distinct = _by_hashing(cells)
    except TypeError:  # whoever reads an unhashable cell will name its type
        return np.arange(len(cells)), objects(cells)
    if any(issubclass(kind, Number | np.bool_) for kind in set(map(type, distinct))):
        # 1, 1.0 and True are equal, but each column is written back in its own type.
        codes, typed = _by_hashing(zip(map(type, cells), cells, strict=True))
        distinct = [value for _, value in typed]
    return codes, objects(distinct)


def _of_integers(cells: Array) -> tuple[Array, Array]:
    least, greatest = int(cells.min()), int(cells.max())
    if greatest - least <= 1:
        return (cells > least).view(np.int8), np.array(range(least, greatest + 1), cells.dtype)
    if greatest - least > 4 * len(cells) or greatest >= 1 << 63:
        return _by_sorting(cells)
    offsets, occurs = np.subtract(cells, least, dtype=np.intp), np.zeros(greatest - least + 1, bool)
    occurs[offsets] = True
    distinct = (np.flatnonzero(occurs) + least).astype(cells.dtype)
    return (np.cumsum(occurs, dtype=code_type(len(distinct))) - 1)[offsets], distinct


def _of_strings(cells: Array) -> tuple[Array, Array]:
    """Compare the letters with those of a sample's values, and sort only the other cells."""
    usual = np.unique(cells[:: len(cells) // _SAMPLED_CELLS])[:_FEW_VALUES]
    letter = np.uint32 if cells.dtype.kind == "U" else np.uint8
    codes = np.full(len(cells), -1, np.int8)
    for index in slices(len(cells), _BLOCK_CELLS):
        letters = cells[index, None].view(letter).T.copy()
        for code, word in enumerate(usual[:, None].view(letter)):
            codes[index] += (letters == word[:, None]).all(axis=0) * np.int8(code + 1)
    other_codes, others = _by_sorting(cells[rest := np.flatnonzero(codes < 0)])
    codes = codes.astype(code_type(len(usual) + len(others)))
    codes[rest] = other_codes.astype(codes.dtype) + len(usual)
    return codes, np.concatenate([usual, others], dtype=cells.dtype)


def _of_pandas(column: Any) -> tuple[Array, Any]:
    """Return codes, with -1 for a null, and the values that they number."""
    if hasattr(array := column.array, "categories"):
        return array.codes, array.categories
    with suppress(TypeError, NotImplementedError):  # the cells may be lists
        codes, values = array.factorize()
        return codes, values.to_numpy(object)
    return _of_objects(column.tolist())


def _of_narwhals(column: Any) -> tuple[Array, Any]:
    """Return codes, with -1 for a null, and the values that they number."""
    if column.null_count():
        codes = np.full(len(column), -1)
        codes[~column.is_null().to_numpy()], values = _of_narwhals(column.drop_nulls())
        return codes, values
    dtype = column.dtype
    if dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean:
        numbers = factorise(column.to_numpy())
        return numbers.codes, numbers.distinct.tolist()
    if dtype not in (nw.String, nw.Categorical, nw.Enum) or not len(column):
        return _of_objects(column.to_list())
    if len(values := list(dict.fromkeys(column.head(_SAMPLED_CELLS).to_list()))) <= _FEW_VALUES:
        codes = np.full(len(column), -1, np.int8)
        for code, value in enumerate(values):
            codes += (column == value).to_numpy() * np.int8(code + 1)
        if codes.min() >= 0:
            return codes, values
    values = column.unique(maintain_order=True).to_list()
    codes = column.replace_strict(values, list(range(len(values))), return_dtype=nw.Int32)
    return codes.to_numpy(), values
