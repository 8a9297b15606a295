"""The items that `top_k` leaves out for each row, in any of the forms that people keep them."""

from collections.abc import Collection, Mapping, Set
from itertools import chain
from typing import Any, cast

import numpy as np
from scipy import sparse

from ..inputs.cells import as_id
from ..inputs.frames import column_names, has_index, is_frame
from ..inputs.labels import require_same_rows
from ..kernels.layout import Array
from .fitted import FittedBilinear
from .ids import context_cells, id_cells, spelled_number

_NOT_IDS = (
    "exclude looks like a mask or a table of counts, and not like ids. Pass the ids, or a SciPy "
    "sparse matrix with a row for each of X's and a column for each item of classes_."
)


def excluded_cells(fitted: FittedBilinear, X: Any, exclude: Any, n_rows: int) -> Array:
    """Return ``row * n_items + item`` for each known item to leave out, in ascending order."""
    if exclude is None:
        return np.empty(0, np.int64)
    if sparse.issparse(exclude):
        rows, places = _entries(fitted, exclude, n_rows)
    else:
        ids, counts = _end_to_end(_collections(fitted, X, exclude), n_rows)
        if _is_matrix(ids, counts, fitted.classes_):
            raise ValueError(_NOT_IDS)
        rows, places = np.arange(n_rows).repeat(counts), fitted.items.read(ids, "exclude")
    return np.sort((rows.astype(np.int64) * len(fitted.classes_) + places)[places >= 0])


def _entries(fitted: FittedBilinear, matrix: Any, n_rows: int) -> tuple[Array, Array]:
    """Return the row and the item's place of each entry that is not zero."""
    matrix, items = matrix.reshape(1, -1) if matrix.ndim == 1 else matrix, fitted.classes_
    height, width = matrix.shape
    by_id = items.dtype.kind in "iuf" and items.min() >= 0 and items.max() < width
    if height != n_rows or not (by_id or width == len(items)):
        raise ValueError(
            f"exclude has shape {matrix.shape}. It needs a row for each of X's {n_rows}, as "
            f"user_items[users] has, and a column for each of the {len(items)} classes_, or for "
            "each whole number up to the greatest id."
        )
    rows, columns = matrix.nonzero()
    return rows, fitted.items.read(columns, "exclude") if by_id else columns


def _collections(fitted: FittedBilinear, X: Any, exclude: Any) -> Any:
    """Return what is to be left out for each row, in the order of X."""
    if isinstance(exclude, Mapping):
        return _by_context(fitted, X, list(exclude), list(exclude.values()), is_sure=True)
    if isinstance(exclude, str | bytes | Set) or not np.iterable(exclude):
        return [exclude]
    if is_frame(exclude) and (labels := column_names(exclude) or []) != list(range(len(labels))):
        named = fitted.items.read(np.array(list(map(str, labels)), object), "exclude") >= 0
        if named.mean() > 0.5:  # Its columns are items, as a crosstab's are.
            raise ValueError(_NOT_IDS)
    is_table = is_frame(exclude) or getattr(exclude, "ndim", 1) == 2
    rows = id_cells(exclude, "exclude")[:] if is_table else exclude
    if not has_index(exclude):
        return rows
    index = cast(Any, exclude).index
    if has_index(X) and X.index.names == index.names:
        if X.index.equals(index):
            return rows
        require_same_rows(X, exclude, "exclude")
    if index.name is None and list(index) == list(range(len(index))):
        return rows
    return _by_context(fitted, X, list(index), list(rows), is_sure=index.name is not None)


def _by_context(
    fitted: FittedBilinear, X: Any, keys: list[Any], rows: list[Any], *, is_sure: bool
) -> list[Any]:
    """Return the entry of each row's context. Unnamed labels may be left over from a filter."""
    cells = context_cells(X)[:]
    if cells.shape[1] == 1 and not any(isinstance(key, tuple) for key in keys):
        entries = {spelled_number(as_id(key)): row for key, row in zip(keys, rows, strict=True)}
        wanted = [spelled_number(as_id(each)) for each in cells[:, 0]]
        is_followed = all(each in entries for each in wanted) or not keys
        if is_sure and not is_followed:  # A new user has seen nothing.
            is_followed = (fitted.contexts.read(context_cells(keys), "exclude") >= 0).mean() > 0.5
        if is_followed and len(entries) == len(keys):
            return [entries.get(each) for each in wanted]
    raise ValueError(
        "exclude has labels, which are followed only if they are distinct ids of X's one column. "
        "Pass a list in the order of X's rows, such as [seen.get(user) for user in users]."
    )


def _end_to_end(values: Any, n_rows: int) -> tuple[Array, list[int]]:
    """Return the ids of a collection for each row, and each row's count."""
    rows = [() if each is None or each is np.nan else each for each in values]
    if len(rows) == n_rows and all(map(_is_collection, rows)):
        filled = [each for each in rows if len(each)]
        if len({getattr(x, "dtype", None) for x in filled}) == 1 and hasattr(filled[0], "dtype"):
            ids = np.concatenate(filled)
        else:
            ids = id_cells(list(chain.from_iterable(filled)), "exclude")[:]
        if ids.ndim == 1:
            return ids, list(map(len, rows))
    raise ValueError(
        f"exclude must be a list with a collection of ids for each of X's {n_rows} row(s), such as "
        "[[3, 7], [], [5]]."
    )


def _is_collection(value: Any) -> bool:
    is_flat = getattr(value, "ndim", 1) == 1
    return is_flat and isinstance(value, Collection) and not isinstance(value, str | bytes)


def _is_matrix(cells: Array, counts: list[int], items: Array) -> bool:
    """Return whether some rows are a mask, or are about as wide as the items and full of zeros."""
    if cells.dtype == bool:
        return len(cells) > 0 and items.dtype != bool
    if min(counts) < max(counts) or 2 * counts[0] < len(items):
        return False
    n_empty = np.count_nonzero((cells == 0) | (cells != cells))
    return bool(n_empty > max(len(counts), len(cells) / 4))
