"""Finding a table's missing values, and returning it with others in their place.

Missing cells have one form: a boolean mask of the table's shape, which is sparse only if the table
is. Their values, and the results of ``mask.nonzero()``, go row by row.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ..kernels.layout import Array
from ..runtime.shards import Shards
from .codec import Encoded, code_type, factorise, picked
from .frames import filled_frame, is_frame
from .tables import Table


def find_missing(table: Table) -> Any:
    """Return the mask of the cells that are NaN, None or blank."""
    if isinstance(values := table.values, Encoded):
        return values.spread([each is None for each in values.meanings])
    if not sparse.issparse(values):
        return np.isnan(values[:])
    mask = sparse.csr_array(values, copy=True)
    mask.sum_duplicates()
    mask.data = np.isnan(mask.data)
    mask.eliminate_zeros()
    return mask


def missing_if_any(table: Table) -> Any:
    """Return the mask of the missing cells, or at little cost None if there are none.

    A Dask array has none, so that its reader refuses them.
    """
    if isinstance(values := table.values, Encoded):
        has_missing = any(each is None for each in values.meanings)
    else:
        may_have = values.dtype.kind == "f" and not isinstance(values, Shards)
        has_missing = may_have and math.isnan(table.span.least)
    return find_missing(table) if has_missing else None


def places_of(mask: Any) -> tuple[Array, Array]:
    """Return ``mask.nonzero()``, which NumPy finds much sooner along one axis than along two."""
    if type(mask) is not np.ndarray:
        return mask.nonzero()
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def fill_table(table: Table, missing: Any, values: Array) -> Table:
    """Return a copy with ``values`` in the missing cells, in its own dtype if that takes them."""
    cells, dtype = table.values, table.values.dtype
    if len(values) and not (dtype.kind == "f" and values.dtype.kind in "biuf"):
        dtype = np.result_type(dtype, values) if dtype.kind == values.dtype.kind else object
    if isinstance(cells, Encoded):
        new = factorise(values)
        distinct = np.concatenate([new.distinct.astype(dtype), cells.distinct.astype(dtype)])
        codes = np.add(cells.codes, len(new.distinct), dtype=code_type(len(distinct)))
        codes[missing] = new.codes
        return replace(table, values=picked(distinct, codes))
    copy = cells.astype(dtype, copy=True)
    if sparse.issparse(copy):
        copy.sum_duplicates()
        copy.data[np.isnan(copy.data)] = values
        copy.eliminate_zeros()
    elif len(values):
        copy[missing] = values
    return replace(table, values=factorise(copy) if copy.dtype == object else copy)


def fill_like(X: Any, table: Table, missing: Any, values: Array) -> Any:
    """Return a copy of ``X`` with ``values`` in the missing cells, as the same kind of table."""
    if not is_frame(X):
        filled = fill_table(table, missing, values).values
        return filled.asformat(X.format) if sparse.issparse(X) else filled[:]
    rows, columns = places_of(missing)
    order = np.argsort(columns, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(columns[order])) + 1) if len(order) else []
    return filled_frame(X, {int(columns[own[0]]): (rows[own], values[own]) for own in groups})
