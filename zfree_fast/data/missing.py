"""Finding a table's missing values, and returning it with others in their place."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ..kernels.layout import Array
from .frames import filled_frame, is_frame, meanings
from .tables import Table


def find_missing(table: Table) -> Any:
    """Return a CSR mask of the cells that are NaN, None or blank."""
    if sparse.issparse(table.values):
        mask = sparse.csr_array(table.values, copy=True)
        mask.sum_duplicates()
        mask.data = np.isnan(mask.data)
        mask.eliminate_zeros()
        return mask
    table.refuse_times()
    values = table.values if table.is_numeric else meanings(table.values)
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


def fill_like(X: Any, table: Table, missing: Any, values: Array) -> Any:
    """Do `fill_table` for what a user passed: a DataFrame or a sparse matrix stays one."""
    if not is_frame(X):
        filled = fill_table(table, missing, values).values
        return filled.asformat(X.format) if sparse.issparse(X) else filled
    order = missing.astype(np.int64)
    order.data = np.arange(missing.nnz)
    order, cells = order.tocsc(), {}
    for column in np.flatnonzero(np.diff(order.indptr)).tolist():
        own = slice(*order.indptr[column : column + 2])
        cells[column] = order.indices[own], values[order.data[own]]
    return filled_frame(X, cells)
