"""DataFrames of any library that narwhals knows, such as pandas, polars and Arrow.

pandas has its own path for values, since its columns may repeat a name or hold any object.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from ..kernels.layout import Array
from .cells import EXACT, folded
from .codec import Encoded, factorise, objects, side_by_side
from .masks import unmasked

meanings = np.frompyfunc(folded, 1, 1)
# With fewer rows, calling a library for each column costs more than reading the cells.
_FEW_ROWS = 256


def _has_columns(X: Any) -> bool:
    """Rule out arrays and tensors, since asking narwhals takes longer than scoring a row."""
    return hasattr(type(X), "columns")


def _is_pandas(X: Any) -> bool:
    return _has_columns(X) and nw.dependencies.is_pandas_dataframe(X)


def _other_frame(X: Any) -> Any:
    """Return narwhals' view of a frame that is not pandas', and otherwise None."""
    known = _has_columns(X) and not _is_pandas(X) and nw.dependencies.is_into_dataframe(X)
    return nw.from_native(X, eager_only=True) if known else None


def is_frame(X: Any) -> bool:
    """Return whether some values are a DataFrame in memory."""
    return _is_pandas(X) or _other_frame(X) is not None


def as_frame(values: Any) -> Any:
    """Return a Series as one column, a list of them as rows, and anything else as it is."""
    if nw.dependencies.is_pandas_series(values):
        return values.to_frame()
    if nw.dependencies.is_into_series(values):
        return nw.from_native(values, series_only=True).to_frame().to_native()
    return stacked(values)


def column_names(X: Any) -> list[Any] | None:
    """Return the columns' labels, if they have any."""
    if _is_pandas(X):
        return X.columns.tolist()  # This is much quicker than iterating over them.
    frame = X if (other := _other_frame(X)) is None else other
    return list(frame.columns) if hasattr(frame, "columns") else None


def has_index(values: Any) -> bool:
    """Return whether some values have labels on their rows, as only pandas' do."""
    if not hasattr(type(values), "iloc"):
        return False
    return _is_pandas(values) or nw.dependencies.is_pandas_series(values)


def row_labels(values: Any) -> list[Any] | None:
    """Return the rows' labels, if they have any."""
    return list(values.index) if has_index(values) else None


def stacked(X: Any) -> Any:
    """Return a list of pandas Series as the frame of those rows, and anything else as it is."""
    are_series = isinstance(X, list | tuple) and X and all(map(nw.dependencies.is_pandas_series, X))
    return type(X[0].to_frame())(X) if are_series else X


def may_be_rounded(values: Array) -> bool:
    """Return whether some floats are too large to have kept every digit of an integer."""
    if values.dtype.kind != "f" or not values.size:
        return False
    return float(max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None))) >= EXACT


def declared_categories(X: Any) -> dict[int, list[Any]]:
    """Return the categories of each column whose type lists them, in their order."""
    if _is_pandas(X):
        dtypes = list(X.dtypes)
    else:
        dtypes = [] if (frame := _other_frame(X)) is None else frame.schema.dtypes()
    return {
        k: list(each.categories) for k, each in enumerate(dtypes) if hasattr(each, "categories")
    }


def categorical_columns(X: Any) -> set[int]:
    """Return the columns whose type is categorical, whether or not it lists the categories."""
    dtypes = [] if (frame := _other_frame(X)) is None else frame.schema.dtypes()
    return {*declared_categories(X), *(k for k, x in enumerate(dtypes) if x == nw.Categorical)}


def _is_number(dtype: Any) -> bool:
    return bool(dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean)


def joined(X: Any, Y: Any) -> Any:
    """Return the rows of two tables with the same columns, as a frame if both are of one kind."""
    if _is_pandas(X) and _is_pandas(Y):
        return nw.get_native_namespace(X).concat(
            [X, Y.set_axis(X.columns, axis=1)], ignore_index=True
        )
    if type(X) is type(Y) and (first := _other_frame(X)) is not None:
        second = _other_frame(Y)
        shared = {
            name: nw.Float64 if _is_number(dtype) and _is_number(other) else nw.String
            for name, dtype in first.schema.items()
            if dtype != (other := second.schema[name])
        }
        frames = [x.with_columns(x[k].cast(shared[k]) for k in shared) for x in (first, second)]
        return nw.concat(frames).to_native()
    if sparse.issparse(X) and sparse.issparse(Y):
        return sparse.vstack([X, Y], format="csr")
    parts = [
        frame_values(x) if is_frame(x) else x.toarray() if sparse.issparse(x) else unmasked(x)
        for x in (X, Y)
    ]
    are_numbers = all(np.asarray(each).dtype.kind in "biuf" for each in parts)
    return np.concatenate([np.asarray(each, None if are_numbers else object) for each in parts])


def _pandas_numbers(frame: Any, *, exact: bool) -> Array | None:
    """Return a frame of numbers in the narrowest dtype that holds them, if possible as a view."""
    own = set(frame.dtypes)
    dtypes = [getattr(each, "numpy_dtype", getattr(each, "subtype", each)) for each in own]
    if not all(isinstance(each, np.dtype) and each.kind in "biuf" for each in dtypes):
        return None
    has_nulls = not all(isinstance(each, np.dtype) for each in own) and frame.isna().any(axis=None)
    if exact and (has_nulls or len(own) > 1):
        return None
    if has_nulls:
        values = frame.to_numpy(np.float64, na_value=np.nan)
    else:
        values = frame.to_numpy(np.result_type(*dtypes))
    return None if any(each.kind in "iu" for each in own) and may_be_rounded(values) else values


def _other_numbers(frame: Any, *, exact: bool) -> Array | None:
    own = set(frame.schema.dtypes())
    if not all(map(_is_number, own)):
        return None
    columns = list(frame.iter_columns())
    has_nulls = any(column.null_count() for column in columns)
    if exact and (has_nulls or len(own) > 1):
        return None
    plain = (x.cast(nw.Float64) if has_nulls and x.dtype == nw.Boolean else x for x in columns)
    values = np.array([column.to_numpy() for column in plain]).T
    return None if any(each.is_integer() for each in own) and may_be_rounded(values) else values


def read_frame(X: Any, *, exact: bool = False) -> Array | Encoded:
    """Return a frame of numbers as one array, and encode any other.

    Numbers are encoded too if floats would round them, or must be ``exact`` and differ in type.
    """
    other = _other_frame(X)
    frame, numbers = (X, _pandas_numbers) if other is None else (other, _other_numbers)
    if 0 in frame.shape:
        return np.empty(frame.shape)
    if (values := numbers(frame, exact=exact)) is not None:
        return values
    if len(frame) >= _FEW_ROWS:
        columns = (column for _, column in X.items()) if other is None else other.iter_columns()
        return side_by_side(list(map(factorise, columns)))
    if other is None:
        return factorise(X.to_numpy(object))
    return factorise(np.array([objects(column.to_list()) for column in other.iter_columns()]).T)


def frame_values(X: Any) -> Array:
    """Return a frame's cells as one array, of objects unless they are all numbers."""
    return read_frame(X)[:]


def filled_frame(X: Any, cells: dict[int, tuple[Array, Array]]) -> Any:
    """Return a copy with new values in some columns, given the rows and the values for each."""
    if _is_pandas(X):
        return _filled_pandas_frame(X, cells)
    frame = _other_frame(X).clone()
    columns = [_filled(frame[:, column], *new) for column, new in cells.items()]
    return (frame.with_columns(*columns) if columns else frame).to_native()


def _filled(column: Any, rows: Array, values: Array) -> Any:
    """Return a narwhals column with values in some rows, in its own type if that holds them."""
    cells, dtype, said = objects(column.to_list()), column.dtype, meanings(values)
    new = partial(nw.new_series, column.name, backend=column.implementation)
    if (dtype.is_numeric() or dtype == nw.Boolean) and str not in set(map(type, said)):
        is_flag = dtype == nw.Boolean and set(said) <= {0, 1}
        is_whole = dtype.is_integer() and not (said % 1).any()
        cells[rows], kind = said, bool if is_flag else int if is_whole else float
        series = new([kind(cell) for cell in cells])
        return series if kind is float and not dtype.is_float() else series.cast(dtype)
    if column.null_count() == len(column) and not hasattr(dtype, "categories"):  # it has no type
        return new(values.tolist())
    spellings = {folded(each): each for each in getattr(dtype, "categories", ())}
    own = [
        value if value in spellings.values() else spellings.get(folded(value), value)
        for value in values.tolist()
    ]
    cells[rows] = own
    series = new([str(cell) for cell in cells])
    holds = dtype == nw.Categorical or (spellings and set(own) <= set(spellings.values()))
    return series.cast(dtype) if holds else series


def _filled_pandas_frame(X: Any, cells: dict[int, tuple[Array, Array]]) -> Any:
    """Write numbers to all the float64 columns in one step, and fill each other by itself."""
    frame, dtypes = X.copy(), X.dtypes.tolist()
    floats = [k for k in cells if dtypes[k] == np.float64 and cells[k][1].dtype.kind in "biuf"]
    if floats:
        block = X.iloc[:, floats].to_numpy(copy=True)
        for own, (rows, values) in zip(block.T, map(cells.__getitem__, floats), strict=True):
            own[rows] = values
        frame.isetitem(floats, block)
    for column in cells.keys() - floats:
        frame.isetitem(column, _filled_pandas(X.iloc[:, column], *cells[column]))
    return frame


def _filled_pandas(column: Any, rows: Array, values: Array) -> Any:
    """Return a pandas column with values in some rows, in its own dtype if that holds them."""
    cells = column.to_numpy(object, copy=True)
    cells[rows] = values
    merged = type(column)(cells, column.index, object)
    if hasattr(column.dtype, "categories"):
        if set(values) <= set(column.dtype.categories):
            return merged.astype(column.dtype)
        spellings = {folded(category): category for category in column.dtype.categories}
        if not set(meanings(values)) <= spellings.keys():
            return merged.infer_objects()
        merged.iloc[rows] = [spellings[each] for each in meanings(values)]
    with suppress(TypeError, ValueError):
        cast = merged.astype(column.dtype)
        held = meanings(cast.to_numpy(object)[rows]) == meanings(values)
        if column.dtype.kind == "f" or held.all():
            return cast
    return merged.infer_objects()
