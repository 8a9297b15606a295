"""Finding a table's missing values, and returning it with others in their place."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ..kernels.layout import Array
from .tables import Table, meaning

_meanings = np.frompyfunc(meaning, 1, 1)


def find_missing(table: Table) -> Any:
    """Return a CSR mask of the cells that are NaN, None or blank."""
    if sparse.issparse(table.values):
        mask = sparse.csr_array(table.values, copy=True)
        mask.sum_duplicates()
        mask.data = np.isnan(mask.data)
        mask.eliminate_zeros()
        return mask
    values = table.values if table.is_numeric else _meanings(table.values)
    return sparse.csr_array(values != values)


def _widened(dtype: np.dtype[Any], values: Array) -> np.dtype[Any]:
    """Return a table's dtype if it can take some values. Only floats and objects have gaps."""
    if dtype.kind == "f" and values.dtype.kind in "biuf":
        return dtype
    return np.result_type(dtype, values) if dtype.kind == values.dtype.kind else np.dtype(object)


def fill_table(table: Table, missing: Any, values: Array) -> Table:
    """Return a copy with ``values`` in the missing cells, in the mask's order."""
    dtype = _widened(table.values.dtype, values) if missing.nnz else table.values.dtype
    copy = table.values.astype(dtype, copy=True)
    if sparse.issparse(copy):
        copy.sum_duplicates()
        copy.data[np.isnan(copy.data)] = values
        copy.eliminate_zeros()
    elif missing.nnz:
        copy[missing.nonzero()] = values
    return replace(table, values=copy)


def _fill_column(column: Any, rows: Array, values: Array) -> Any:
    """Return a pandas column with values in some rows, in its own dtype if that holds them."""
    cells = column.to_numpy(object, copy=True)
    cells[rows] = values
    merged = type(column)(cells, column.index, object)
    if hasattr(column.dtype, "categories"):
        if set(values) <= set(column.dtype.categories):
            return merged.astype(column.dtype)
        spellings = {meaning(category): category for category in column.dtype.categories}
        if not set(_meanings(values)) <= spellings.keys():
            return merged.infer_objects()
        merged.iloc[rows] = [spellings[each] for each in _meanings(values)]
    with suppress(TypeError, ValueError):
        cast = merged.astype(column.dtype)
        held = _meanings(cast.to_numpy(object)[rows]) == _meanings(values)
        if column.dtype.kind == "f" or held.all():
            return cast
    return merged.infer_objects()


def fill_like(X: Any, table: Table, missing: Any, values: Array) -> Any:
    """Do `fill_table` for what a user passed: a DataFrame or a sparse matrix stays one."""
    if not hasattr(X, "iloc"):
        filled = fill_table(table, missing, values).values
        return filled.asformat(X.format) if sparse.issparse(X) else filled
    frame, order = X.copy(), missing.astype(np.int64)
    order.data = np.arange(missing.nnz)
    order = order.tocsc()
    for column in np.flatnonzero(np.diff(order.indptr)).tolist():
        own = slice(*order.indptr[column : column + 2])
        cells = order.indices[own], values[order.data[own]]
        frame.isetitem(column, _fill_column(X.iloc[:, column], *cells))
    return frame
