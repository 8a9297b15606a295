"""Integer and text ids, from any container to numbered codes.

An id means the same however it is stored: 7, 7.0 and "7" are one. Among words, other text is
compared exactly, since "2.0" and "-1" are tokens too. Where every id is a whole number, text that
spells one is that number. None, NaN and empty text are missing.
"""

import re
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..inputs.cells import EXACT, as_id, meaning
from ..inputs.codec import Encoded, factorise
from ..inputs.frames import as_frame, is_frame, read_frame
from ..inputs.masks import unmasked
from ..kernels.device import on_gpu
from ..kernels.layout import Array
from ..kernels.placement import holding
from ..runtime.shards import refuse_dask

_ZERO_PADDED = re.compile(r"\s*[+-]?0\d")  # a code, such as 007, which need not be 7


class Ids(NamedTuple):
    """Some ids as places in a sorted list of the distinct ones, integers before text."""

    codes: Array  # -1 where an id is missing
    distinct: Array  # int64 if that holds them, else objects
    written: Array  # the same, as the user stored them

    def vocabulary(self, padding: Any = None) -> Array:
        """Return each id once, as the user stored it, in sorted order."""
        used = np.zeros(len(self.distinct) + 1, bool)  # the last is for missing ids
        used[self.codes] = True
        distinct, written = self.distinct[used[:-1]], self.written[used[:-1]]
        if written.dtype != object:
            return written
        ids = distinct.tolist()
        if _are_numbers(ids):
            first: dict[Any, int] = {}
            for place, each in enumerate(ids):
                is_code = isinstance(each, str) and _ZERO_PADDED.match(each)
                first.setdefault(each if is_code else spelled_number(each), place)
            written = written[
                [k for each, k in first.items() if each not in (None, as_id(padding))]
            ]
        return np.sort(written) if all(isinstance(each, str) for each in written) else written

    def label(self, row: int) -> Any:
        """Return one row's id, for a message."""
        return self.written.item(self.codes[row])


def spelled_number(value: Any) -> Any:
    """Return the whole number that an id spells, None for a float's NaN, and otherwise the id."""
    said = meaning(value) if isinstance(value, str) else value
    if isinstance(said, float):
        return None if said != said else int(said) if abs(said) < EXACT and not said % 1 else value
    return value if isinstance(said, str) else said


def _are_numbers(ids: list[Any]) -> bool:
    return not any(isinstance(spelled_number(each), str) for each in reversed(ids))


def id_cells(values: Any, name: str) -> Array | Encoded:
    """Return any container's cells, with no integer rounded and no number turned into text."""
    if type(values) is np.ndarray:
        return values
    refuse_dask(values, "LogBilinear")
    if on_gpu(values):
        return holding(values).get(values)
    if sparse.issparse(values):
        raise ValueError(f"{name} must hold ids, not a sparse matrix. Pass each row's ids instead.")
    if is_frame(values := as_frame(values)):
        return read_frame(values, exact=True)
    if np.ma.is_masked(values):  # as objects, so that integers stay so
        values = values.astype(object)
    if hasattr(values := unmasked(values), "__array__"):
        return np.asarray(values)
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(
            f"The rows of {name} have different lengths. Fill the short ones with None."
        ) from None
    return array if array.dtype.kind in "biu" else np.asarray(values, object)


def read_ids(values: Array | Encoded, name: str, padding: Any = None) -> Ids:
    """Read some ids, in any shape but an empty one. Those equal to ``padding`` are missing."""
    cells = factorise(values)
    kind, nothing = cells.dtype.kind, as_id(padding)
    if kind in "bi" or (kind == "u" and cells.distinct[-1] <= np.iinfo(np.int64).max):
        codes, distinct = cells.codes.astype(np.int32), cells.distinct.astype(np.int64)
        if isinstance(nothing, int) and (found := distinct == nothing).any():
            codes[codes == found.argmax()] = -1
        return Ids(codes, distinct, cells.distinct)
    # NumPy's own scalars keep a float's precision, which says whether it is exact.
    spellings = list(cells.distinct) if kind in "fmM" else cells.distinct.tolist()
    try:
        id_of = {spelling: as_id(spelling) for spelling in dict.fromkeys(spellings)}
    except TypeError as error:
        raise ValueError(f"{name} must hold one id in each cell, but {error}.") from None
    except ValueError as error:
        raise ValueError(
            f"{name} holds {error}, which is not an id. Pass integers or strings, not continuous "
            "values: a float will do only if it is whole and small enough to be exact."
        ) from None
    texts = {each for each in id_of if isinstance(each, str | bytes)}
    for spelling, each in id_of.items():
        if each == nothing and (isinstance(padding, str) or spelling not in texts):
            id_of[spelling] = None
    ids = sorted(set(id_of.values()) - {None}, key=lambda each: (isinstance(each, str), each))
    place_of = {each: place for place, each in enumerate(ids)}
    places = [place_of.get(id_of[spelling], -1) for spelling in spellings]
    small = all(isinstance(each, int) and abs(each) < 1 << 63 for each in ids)
    distinct = np.array(ids, np.int64 if small else object)
    if any(id_of[text] is not None for text in texts):
        numbers = {each for spelling, each in id_of.items() if spelling not in texts}
        written = np.array([each if each in numbers else str(each) for each in ids], object)
    else:
        written = distinct.astype(cells.dtype) if kind in "uf" else distinct
    return Ids(cells.spread(places, np.int32), distinct, written)


def is_text(ids: Array) -> bool:
    """Return whether some ids are all strings, held as objects."""
    return ids.dtype == object and set(map(type, ids.tolist())) <= {str, np.str_}


def joined(vocabularies: list[Array]) -> tuple[Array, Array]:
    """Return some vocabularies as one sorted array, and each entry's place in them end to end."""
    parts = [each for each in vocabularies if len(each)] or vocabularies[-1:]
    kinds = {each.dtype.kind for each in parts}
    ids = np.concatenate(parts, dtype=None if len(kinds) == 1 else object)
    if len(parts) == 1:
        return ids, np.arange(len(ids))
    if kinds <= set("biuf") and ids.dtype == object:  # such as integers, and floats beside a NaN
        codes, distinct, _ = read_ids(ids, "the ids")
        ids = distinct[codes]
    is_plain = ids.dtype != object or is_text(ids)
    order = np.argsort(ids if is_plain else read_ids(ids, "the ids").codes, kind="stable")
    return ids[order], order


def _reshaped(cells: Array | Encoded, shape: tuple[int, ...]) -> Array | Encoded:
    if isinstance(cells, Encoded):
        return Encoded(cells.codes.reshape(shape), cells.distinct)
    return cells.reshape(shape)


def context_cells(X: Any) -> Array | Encoded:
    """Return a table of context ids, as they were written. A vector is one column."""
    cells = id_cells(X, "X")
    shape = (*cells.shape, 1) if len(cells.shape) == 1 else cells.shape
    if len(shape) != 2 or 0 in shape:
        raise ValueError(
            f"X has shape {shape}. Pass at least one row, with one id in each context column."
        )
    return _reshaped(cells, shape)


def item_cells(values: Any, name: str, n_rows: int | None = None) -> Array | Encoded:
    """Return a vector of item ids, as they were written."""
    if values is None:
        raise ValueError("LogBilinear requires y to be passed, but the target y is None.")
    cells = id_cells(values, name)
    shape = cells.shape[:1] if cells.shape[1:] == (1,) else cells.shape
    if len(shape) != 1 or 0 in shape or n_rows not in (None, shape[0]):
        wanted = "a list of items" if n_rows is None else f"one item for each of X's {n_rows} rows"
        raise ValueError(f"{name} has shape {shape}. Pass {wanted}.")
    return _reshaped(cells, shape)


def read_items(values: Any, name: str, n_rows: int | None = None) -> Ids:
    """Read a vector of item ids, none of them missing."""
    items = read_ids(item_cells(values, name, n_rows), name)
    if len(missing := np.flatnonzero(items.codes < 0)):
        raise ValueError(
            f"{name} has a missing value in row {missing[0]}, and {len(missing)} in all. Drop them."
        )
    return items
