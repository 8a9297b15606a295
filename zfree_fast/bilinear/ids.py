"""Integer and text ids, from any container to numbered codes.

An id means the same however it is stored: 7, 7.0 and "7" are one. Among words, other text is
compared exactly, since "2.0" and "-1" are tokens too. Where every id is a whole number, text that
spells one is that number. None, NaN and empty text are missing.
"""

import re
from collections.abc import Collection, Mapping, Set
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..inputs.cells import EXACT, as_id, meaning
from ..inputs.frames import frame_values, is_frame, series_as_frame, stacked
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
                first.setdefault(each if is_code else _number(each), place)
            written = written[
                [k for each, k in first.items() if each not in (None, as_id(padding))]
            ]
        return np.sort(written) if all(isinstance(each, str) for each in written) else written

    def label(self, row: int) -> Any:
        """Return one row's id, for a message."""
        return self.written.item(self.codes[row])

    def places_in(self, known: Array) -> Array:
        """Return each id's place among some sorted ids, or -1."""
        if known.dtype.kind == self.distinct.dtype.kind == "i" and len(known):
            places = np.searchsorted(known, self.distinct).clip(max=len(known) - 1)
            places[known[places] != self.distinct] = -1
        else:
            ids = self.distinct.tolist()
            place_of = {as_id(value): place for place, value in enumerate(known.tolist())}
            if not place_of.keys() >= set(ids) and _are_numbers(list(place_of)):
                place_of = {_number(each): place for each, place in place_of.items()} | place_of
                ids = [each if each in place_of else _number(each) for each in ids]
            places = np.array([place_of.get(each, -1) for each in ids], int)
        return np.append(places, -1).astype(np.int32)[self.codes]


def _number(value: Any) -> Any:
    """Return the whole number that an id spells, None for a float's NaN, and otherwise the id."""
    said = meaning(value) if isinstance(value, str) else value
    if isinstance(said, float):
        return None if said != said else int(said) if abs(said) < EXACT and not said % 1 else value
    return value if isinstance(said, str) else said


def _are_numbers(ids: list[Any]) -> bool:
    return not any(isinstance(_number(each), str) for each in reversed(ids))


def as_array(values: Any, name: str) -> Array:
    """Return ids as an array, without rounding an integer or turning a number into text."""
    refuse_dask(values, "LogBilinear")
    if on_gpu(values):
        return holding(values).get(values)
    if sparse.issparse(values):
        raise ValueError(f"{name} must hold ids, not a sparse matrix. Pass each row's ids instead.")
    if (frame := series_as_frame(values)) is not None:
        return frame_values(frame, exact=True)[:, 0]
    if is_frame(values := stacked(values)):
        return frame_values(values, exact=True)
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


def _number_integers(values: Array) -> tuple[Array, Array]:
    least, greatest = int(values.min()), int(values.max())
    if greatest - least > 4 * len(values):
        distinct, codes = np.unique(values, return_inverse=True)
        return codes, distinct
    offsets, present = values - least, np.zeros(greatest - least + 1, bool)
    present[offsets] = True
    return (np.cumsum(present, dtype=np.int32) - 1)[offsets], np.flatnonzero(present) + least


def read_ids(array: Array, name: str, padding: Any = None) -> Ids:
    """Read the ids in a non-empty array of any shape. Those equal to ``padding`` are missing."""
    values, kind = array.reshape(-1), array.dtype.kind
    if kind in "bi" or (kind == "u" and values.max() <= np.iinfo(np.int64).max):
        codes, distinct = _number_integers(values.astype(np.int64, copy=False))
        if isinstance(nothing := as_id(padding), int) and (found := distinct == nothing).any():
            codes[codes == found.argmax()] = -1
        return Ids(codes.reshape(array.shape), distinct, distinct.astype(array.dtype))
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
        meanings = [as_id(spelling) for spelling in spellings]
    except ValueError as error:
        raise ValueError(
            f"{name} holds {error}, which is not an id. Pass integers or strings, not continuous "
            "values: a float will do only if it is whole and small enough to be exact."
        ) from None
    texts, numbers, nothing = set[Any](), set[Any](), as_id(padding)
    for place, spelling in enumerate(spellings):
        is_text = isinstance(spelling, str | bytes)
        if meanings[place] == nothing and (isinstance(padding, str) or not is_text):
            meanings[place] = None
        (texts if is_text else numbers).add(meanings[place])
    ids = sorted((texts | numbers) - {None}, key=lambda each: (isinstance(each, str), each))
    place_of = {each: place for place, each in enumerate(ids)}
    places = np.array([place_of.get(each, -1) for each in meanings], np.int32)
    small = all(isinstance(each, int) and abs(each) < 1 << 63 for each in ids)
    distinct = np.array(ids, np.int64 if small else object)
    if texts - {None}:
        written = np.array([each if each in numbers else str(each) for each in ids], object)
    else:
        written = distinct.astype(array.dtype) if kind in "uf" else distinct
    return Ids(places[codes].reshape(array.shape), distinct, written)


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
    is_plain = ids.dtype != object or all(isinstance(each, str) for each in ids)
    order = np.argsort(ids if is_plain else read_ids(ids, "the ids").codes, kind="stable")
    return ids[order], order


def extended(known: Array, ids: Ids) -> tuple[Array, Array]:
    """Return a vocabulary with any of some ids that it lacks, and where each old one has gone."""
    if len(known):
        ids = ids._replace(codes=np.where(ids.places_in(known) < 0, ids.codes, -1))
    merged, order = joined([known, ids.vocabulary()])
    return merged, np.argsort(order)[: len(known)]


def read_collections(values: Any, name: str, n_rows: int, known: Array) -> Any:
    """Return a CSR mask of rows by some known ids, from a collection of ids for each row."""
    is_table = is_frame(values) or getattr(values, "ndim", 1) == 2
    if (
        not np.iterable(values)
        or isinstance(values, str | bytes | Mapping | Set)
        or sparse.issparse(values)
    ):
        values = [values]
    rows = list(as_array(values, name) if is_table and not isinstance(values, list) else values)
    rows = [() if each is None or each is np.nan else each for each in rows]
    if len(rows) != n_rows or not all(map(_is_collection, rows)):
        raise ValueError(
            f"{name} must be a list with a collection of ids for each of X's {n_rows} row(s), such "
            "as [[3, 7], [], [5]]."
        )
    filled = [each for each in rows if len(each)]
    if len({getattr(each, "dtype", None) for each in filled}) == 1 and hasattr(filled[0], "dtype"):
        ids = np.concatenate(filled)
    else:
        ids = as_array(list(chain.from_iterable(filled)), name)
    places = read_ids(ids, name).places_in(known) if len(ids) else np.empty(0, int)
    owners, found = np.repeat(np.arange(n_rows), list(map(len, rows))), places >= 0
    cells = np.ones(found.sum(), bool), (owners[found], places[found])
    return sparse.csr_array(cells, shape=(n_rows, len(known)))


def _is_collection(value: Any) -> bool:
    is_flat = getattr(value, "ndim", 1) == 1
    return is_flat and isinstance(value, Collection) and not isinstance(value, str | bytes)


def read_contexts(X: Any, padding: Any) -> Ids:
    """Read a table of context ids. A vector is one column."""
    array = as_array(X, "X")
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or not array.size:
        raise ValueError(
            f"X has shape {array.shape}. Pass at least one row, with one id in each context column."
        )
    return read_ids(array, "X", padding)


def read_items(values: Any, name: str, n_rows: int | None = None) -> Ids:
    """Read a vector of item ids, none of them missing."""
    if values is None:
        raise ValueError("LogBilinear requires y to be passed, but the target y is None.")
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
