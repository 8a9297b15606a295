"""Integer and text ids, from any container to numbered codes.

An id means the same however it is stored: 7, 7.0 and "7" are one. Other text is compared exactly,
since case and spaces distinguish tokens. None, NaN and empty text are missing.
"""

import math
import re
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..kernels.layout import Array
from .shards import refuse_dask
from .tables import refuse_gpu_array

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,38}")


class Ids(NamedTuple):
    """Some ids as places in a sorted list of the distinct ones, integers before text."""

    codes: Array  # -1 where an id is missing
    distinct: Array  # int64 if that holds them, else objects
    stored_as: np.dtype[Any]  # str if every one was text

    def labels(self) -> Array:
        """Return the distinct ids as the user wrote them, in sorted order."""
        if self.stored_as.kind == "U":
            return np.array(sorted(map(str, self.distinct.tolist())), object)
        return self.distinct if self.stored_as.kind == "O" else self.distinct.astype(self.stored_as)

    def label(self, row: int) -> Any:
        """Return one row's id, for a message."""
        value = self.distinct.item(self.codes[row])
        return str(value) if self.stored_as.kind == "U" else value

    def places_in(self, known: Array) -> Array:
        """Return each id's place among some sorted ids, or -1."""
        if known.dtype.kind == self.distinct.dtype.kind == "i" and len(known):
            places = np.searchsorted(known, self.distinct).clip(max=len(known) - 1)
            places[known[places] != self.distinct] = -1
        else:
            place_of = {canonical(value): place for place, value in enumerate(known.tolist())}
            places = np.array([place_of.get(value, -1) for value in self.distinct.tolist()], int)
        return np.append(places, -1).astype(np.int32)[self.codes]


def canonical(value: Any) -> int | str | None:
    """Return the id that a value spells, or None if it is missing."""
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        return int(value) if _INTEGER.fullmatch(value) else str(value) or None
    if isinstance(value, Integral | np.bool_):
        return int(value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if isinstance(value, Real):
        if math.isnan(value):
            return None
        if abs(float(value)) < _exact_limit(type(value)) and float(value).is_integer():
            return int(float(value))
    raise ValueError(f"{value!r}")


def _exact_limit(kind: Any) -> float:
    """Return the size from which a float type cannot tell neighbouring integers apart."""
    return 2.0 ** (min(np.finfo(kind).nmant, 52) + 1) if issubclass(kind, np.floating) else 2.0**53


def as_array(values: Any, name: str) -> Array:
    """Return ids as an array, without rounding an integer or turning a number into text."""
    refuse_gpu_array(values, name)
    refuse_dask(values, "LogBilinear")
    if sparse.issparse(values):
        raise ValueError(f"{name} must hold ids, not a sparse matrix. Pass each row's ids instead.")
    if hasattr(values, "iloc"):
        kinds = {values.dtype} if values.ndim == 1 else set(values.dtypes)
        plain = len(kinds) == 1 and isinstance(kinds.pop(), np.dtype)
        return (values if plain else values.astype(object)).to_numpy()
    if np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), values.data)
    if hasattr(values, "__array__"):
        return np.asarray(values)
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(
            f"The rows of {name} have different lengths. Fill the short ones with None."
        ) from None
    return array if array.dtype.kind in "biu" else np.asarray(values, object)


def _number_integers(values: Array) -> tuple[Array, Array]:
    least, greatest = int(values.min()), int(values.max())
    if greatest - least > 4 * len(values):
        distinct, codes = np.unique(values, return_inverse=True)
        return codes, distinct
    offsets, present = values - least, np.zeros(greatest - least + 1, bool)
    present[offsets] = True
    return (np.cumsum(present, dtype=np.int32) - 1)[offsets], np.flatnonzero(present) + least


def read_ids(array: Array, name: str) -> Ids:
    """Read the ids in a non-empty array of any shape."""
    values, kind = array.reshape(-1), array.dtype.kind
    if kind in "bi" or (kind == "u" and values.max() <= np.iinfo(np.int64).max):
        codes, distinct = _number_integers(values.astype(np.int64, copy=False))
        return Ids(codes.reshape(array.shape), distinct, array.dtype)
    if kind == "f":  # its distinct values keep their precision, which says whether they are exact
        floats, codes = np.unique(values, return_inverse=True)
        spellings = list(floats)
    else:
        code_of: dict[Any, int] = {}
        cells = list(values) if kind in "mM" else values.tolist()
        try:
            codes = np.array([code_of.setdefault(cell, len(code_of)) for cell in cells])
        except TypeError as error:
            raise ValueError(f"{name} must hold one id in each cell, but {error}.") from None
        spellings = list(code_of)
    try:
        meanings = [canonical(spelling) for spelling in spellings]
    except ValueError as error:
        raise ValueError(
            f"{name} holds {error}, which is not an id. Pass integers or strings; a float will do "
            "only if it is whole and small enough to be exact."
        ) from None
    ids = sorted(set(meanings) - {None}, key=lambda each: (isinstance(each, str), each))
    place_of = {each: place for place, each in enumerate(ids)}
    places = np.array([place_of.get(each, -1) for each in meanings], np.int32)
    small = all(isinstance(each, int) and abs(each) < 1 << 63 for each in ids)
    text = all(isinstance(each, str | bytes) for each in spellings)
    return Ids(
        places[codes].reshape(array.shape),
        np.array(ids, np.int64 if small else object),
        np.dtype(str) if text else array.dtype,
    )


def read_contexts(X: Any) -> Ids:
    """Read a table of context ids. A vector is one column."""
    array = as_array(X, "X")
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or not array.size:
        raise ValueError(
            f"X has shape {array.shape}. Pass at least one row, with one id in each context column."
        )
    return read_ids(array, "X")


def read_items(values: Any, name: str, n_rows: int | None = None) -> Ids:
    """Read a vector of item ids, none of them missing."""
    array = as_array(values, name)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1 or not array.size or n_rows not in (None, len(array)):
        wanted = "a list of items" if n_rows is None else f"one item for each of X's {n_rows} rows"
        raise ValueError(f"{name} has shape {array.shape}. Pass {wanted}.")
    items = read_ids(array, name)
    if len(missing := np.flatnonzero(items.codes < 0)):
        raise ValueError(
            f"{name} has a missing value in row {missing[0]}, and {len(missing)} in all. Drop them."
        )
    return items
