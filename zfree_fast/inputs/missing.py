"""Finding a table's missing values, and returning it with others in their place."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ..kernels.layout import Array
from ..runtime.rows import dense
from ..runtime.shards import Shards
from .cells import as_category
from .frames import filled_frame, is_frame
from .tables import Table


def find_missing(table: Table) -> Any:
    """Return a CSR mask of the cells that are NaN, None or blank."""
    if sparse.issparse(table.values):
        mask = sparse.csr_array(table.values, copy=True)
        mask.sum_duplicates()
        mask.data = np.isnan(mask.data)
        mask.eliminate_zeros()
        return mask
    values = dense(table.values, slice(None))
    if table.is_numeric:
        return sparse.csr_array(values != values)
    if values.dtype.kind in "mM":
        return sparse.csr_array(np.isnat(values))
    cells = values.ravel().tolist()
    blanks = _blanks(cells)
    return sparse.csr_array(np.reshape([each in blanks for each in cells], values.shape))


def _blanks(cells: list[Any]) -> set[Any]:
    """Return the objects that are blank. Each NaN is one, and a set knows it by its identity."""
    return {each for each in set(cells) if as_category(each) is None}


def missing_if_any(table: Table) -> Any:
    """Do `find_missing` if there are any, at little cost if there are none, and else return None.

    A Dask array has none, so that its reader refuses them.
    """
    if table.of_letters or isinstance(table.values, Shards):
        return None
    if table.is_numeric:
        has_missing = table.values.dtype.kind == "f" and math.isnan(table.extremes[0])
        return find_missing(table) if has_missing else None
    with suppress(TypeError):  # the table's own reader names a cell of an odd type
        if _blanks(table.values.ravel().tolist()):
            return find_missing(table)
    return None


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
