"""From any container to a table of numbers or encoded cells, with errors that name the column."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from ..kernels.device import on_gpu
from ..kernels.layout import Array
from ..kernels.maths.ranges import Range, value_range
from ..kernels.placement import holding
from ..messages import listing
from ..runtime.rows import OnCard, Rows, dense, scan
from ..runtime.shards import Shards, is_dask, read_shards
from .cells import TIMES, meaning
from .codec import Encoded, factorise, picked
from .frames import column_names, is_frame, may_be_rounded, read_frame, stacked
from .masks import unmasked

_NUMBERS_ONLY = "A Dask array or DataFrame must be a table of numbers or booleans"
_PLAIN_NUMBERS = "?efd" + np.typecodes["AllInteger"]
_NEAR_CELLS = 1 << 20
_CACHED_CELLS = 1 << 17


@dataclass(frozen=True)
class Cell:
    """A place in a table, and what it holds."""

    row: int
    column: int
    value: Any


@dataclass(frozen=True)
class Table:
    """Unchecked numbers where they lie (an array, CSR, `Shards`, `OnCard`), or `Encoded` cells."""

    values: Any
    names: list[Any] | None
    of_letters: bool = False  # the values are the code points of aligned sequences

    @property
    def is_numeric(self) -> bool:
        """Whether the dtype is boolean, integer or float."""
        return self.values.dtype.kind in "biuf"

    def name(self, column: int) -> str:
        """Return a column's label for a message."""
        return str(column) if self.names is None else repr(self.names[column])

    def listing(self, columns: Array) -> str:
        """Return the labels of the first few of some columns."""
        return listing([self.name(column) for column in columns[:10]], len(columns))

    def find(self, is_wrong: Callable[[Array], Array]) -> Cell | None:
        """Return the first cell that a test on blocks marks."""
        values, find = self.values, partial(_find, is_wrong)
        if isinstance(values, OnCard) and not any(
            is_wrong(values.there(x)).any() for x in values.pieces()
        ):
            return None
        return Rows(self.values).reduce(find, combine=lambda first, second: first or second)

    def cell(self, row: int, column: int) -> Cell:
        """Return one cell, with its value as Python's unless it is one of NumPy's times."""
        values = dense(self.values, slice(row, row + 1))[0]
        is_time = values.dtype.kind in "mM"
        return Cell(row, column, values[column] if is_time else values.item(column))

    def first(self, are_wrong: list[bool]) -> Cell | None:
        """Return the first cell of an encoded table whose distinct value is marked."""
        if not any(are_wrong):
            return None
        return self.cell(*divmod(int(self.values.spread(are_wrong).argmax()), self.values.shape[1]))

    def columns(self) -> Iterator["Table"]:
        """Yield each column as a table in memory, which keeps its name."""
        cells = dense(self.values, slice(None)) if self.is_numeric else self.values.codes
        for k, name in enumerate(self.names or range(cells.shape[1])):
            own = cells[:, k : k + 1]
            yield Table(own if self.is_numeric else picked(self.values.distinct, own), [name])

    def near(self, cell: Cell) -> Array:
        """Return the rows around a cell: enough to tell what is usual, however many there are."""
        reach = 2 + _NEAR_CELLS // self.values.shape[1]
        return dense(self.values, slice(max(0, cell.row - reach), cell.row + reach))

    def describe(self, cell: Cell) -> str:
        """Return the start of a message about one cell."""
        return f"Column {self.name(cell.column)} of X holds {cell.value!r} in row {cell.row}"

    def numeric(self) -> "Table":
        """Return the table as numbers, with NaN where a value is missing."""
        if self.is_numeric:
            return self
        self.refuse_times()
        numbers = self.values.distinct.tolist()
        if not set(map(type, numbers)) <= {bool, int, float}:
            numbers = list(map(meaning, numbers))
        if cell := self.first([isinstance(each, str) for each in numbers]):
            raise ValueError(
                f"{self.describe(cell)}, which is not a number. Recode or drop the column."
            )
        return replace(self, values=self.values.spread(numbers, np.float64))

    def refuse_times(self) -> None:
        """Raise for dates and durations, whose numbers would depend on a unit that nobody chose."""
        are_times = [] if self.is_numeric else [isinstance(x, TIMES) for x in self.values.distinct]
        if cell := self.first(are_times):
            raise ValueError(
                f"{self.describe(cell)}, which is a time. Convert it to a number in a unit of your "
                "choice, as dividing a duration by np.timedelta64(1, 's') does."
            )

    @cached_property
    def span(self) -> Range:
        """The range of a numeric table's values."""
        if type(values := self.values) is np.ndarray and values.size <= _CACHED_CELLS:
            return value_range(values)
        return Rows(values).reduce(_range, combine=Range.joined)

    def finite_range(self) -> tuple[Any, Any]:
        """Return the least and the greatest value, and refuse NaN and infinity."""
        least, greatest, _ = self.span
        if not (math.isfinite(least) and math.isfinite(greatest)):
            self._refuse_non_finite()
        return least, greatest

    def _refuse_non_finite(self) -> NoReturn:
        if cell := self.find(np.isnan):
            complete = Rows(self.values).reduce(_count_complete)
            remedy = "impute the missing values"
            if isinstance(self.values, Shards):
                remedy = "pass X.compute(), since no call takes missing values from Dask"
            raise ValueError(
                f"Column {self.name(cell.column)} of X has a missing value (NaN) in row "
                f"{cell.row}; {complete} of the {self.values.shape[0]} rows are complete. Drop the "
                f"incomplete rows, as X.dropna() does for a DataFrame, or {remedy}."
            )
        cell = self.find(np.isinf)
        assert cell is not None
        raise ValueError(f"{self.describe(cell)}. Replace each infinity or drop its row.")


def distinct_numbers(rows: Rows, most: int) -> list[Array]:
    """Return each column's distinct numbers, or the least of them if there are over ``most``."""

    def unions(first: list[Array], second: list[Array]) -> list[Array]:
        return [np.union1d(*pair)[:most] for pair in zip(first, second, strict=True)]

    def of_part(own: Rows) -> list[Array]:
        blocks = (list(own.take(index).T) for index in own.chunks())
        return reduce(unions, blocks, list(own.take(slice(1)).T))

    return rows.reduce(of_part, combine=unions)


def _find(is_wrong: Callable[[Array], Array], rows: Rows) -> Cell | None:
    for index, block in scan(rows.table):
        wrong = is_wrong(block)
        if wrong.any():
            row, column = map(int, np.argwhere(wrong)[0])
            return Cell(rows.first + index.start + row, column, block.item(row, column))
    return None


def _range(rows: Rows) -> Range:
    values = rows.table
    if isinstance(values, OnCard):
        return Range.between(*values.device.get(np.stack([values.array.min(), values.array.max()])))
    if sparse.issparse(values) and values.has_canonical_format:
        zeros = np.zeros(int(values.nnz < math.prod(values.shape)), values.dtype)
        blocks: Any = filter(len, [zeros, values.data[: values.nnz]])
    else:
        is_by_column = isinstance(values, np.ndarray) and values.flags.f_contiguous
        blocks = (block for _, block in scan(values.T if is_by_column else values))
    return reduce(Range.joined, map(value_range, blocks))


def _count_complete(rows: Rows) -> int:
    return sum(int((~np.isnan(block).any(axis=1)).sum()) for _, block in scan(rows.table))


def _card_values(X: Any) -> OnCard:
    array = (device := holding(X)).put(X)
    if array.ndim != 2 or not array.shape[1] or array.dtype.kind not in "biuf":
        raise ValueError(
            f"X is on a GPU, with shape {array.shape} and dtype {array.dtype}, but it must be a "
            "table of real numbers or booleans, with at least one column."
        )
    return OnCard(array, device)


def _is_plain(X: Any) -> bool:
    """Return whether ``X`` is already an array that passes every check of its shape and dtype."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.char in _PLAIN_NUMBERS


def _values(X: Any) -> Any:
    X = read_frame(X) if is_frame(X) else unmasked(X)
    if hasattr(type(X), "is_cuda"):  # A tensor on the host lends its memory.
        X = np.asarray(X)
    if _is_plain(X) or isinstance(X, Encoded):
        return X
    from sklearn.utils import check_array  # It takes half a second, and losses seldom need it.

    values = check_array(
        X, accept_sparse="csr", dtype=None, ensure_all_finite=False, ensure_min_samples=0
    )
    if isinstance(X, list | tuple) and (values.dtype.kind in "SU" or may_be_rounded(values)):
        values = np.array(X, object)  # NumPy has made text or floats of the other columns too
    if values.dtype.kind not in "biuf":
        return factorise(values)
    return values.astype(np.float64) if values.dtype == np.longdouble else values


def _numbers(block: Any) -> Any:
    try:
        return Table(_values(block), None).numeric().values
    except ValueError as error:  # it would number the rows from the block's first
        raise ValueError(f"{_NUMBERS_ONLY}. Recode any text.") from error


def _dask_values(X: Any, may_keep: bool) -> Any:
    if X.ndim != 2 or not X.shape[1]:
        raise ValueError(f"{_NUMBERS_ONLY}, with rows and at least one column.")
    return read_shards(X, _numbers, may_keep=may_keep)


def read_table(X: Any, *, may_keep: bool = True) -> Table:
    """Check the shape of ``X``, and keep its dtype and layout. See `read_shards` for the rest."""
    if _is_plain(X):
        return Table(X, None)
    if isinstance(X, Table):
        return X
    names = column_names(X := stacked(X))
    X = X.data if type(X).__name__ == "DataArray" else X  # xarray wraps either kind of array
    values = (
        _dask_values(X, may_keep) if is_dask(X) else _card_values(X) if on_gpu(X) else _values(X)
    )
    if values.shape[0] == 0:
        raise ValueError(
            f"X has no rows: found 0 sample(s) (shape={values.shape}). Pass at least one row, and "
            "check that no filter has removed them all."
        )
    return Table(values, names)
