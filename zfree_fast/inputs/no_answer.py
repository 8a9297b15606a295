"""Codes such as -99 for a missing value: those that a user lists, and those left unlisted."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..kernels.layout import Array
from ..runtime.rows import Rows, dense
from ..runtime.shards import Shards
from .cells import folded
from .codec import Encoded
from .masks import unmasked
from .tables import Table, distinct_numbers

_NINES = [10**digits - less for digits in range(2, 8) for less in (1, 2, 3)]  # 99, 98, 97, 999, ...
_RUNS = [int(digit * length) for digit in "678" for length in range(2, 6)]  # 66, 666, ...
USUAL_CODES = {-7, -8, -9, *(sign * code for code in _NINES + _RUNS for sign in (1, -1))}
_USUAL = np.array(sorted(USUAL_CODES))
# Whole numbers up to this size are taken for points on a scale, or for ages.
_GREATEST_SCALE = 200
# A code is suspect if it lies this many times the other values' range away from them.
_FAR_RANGES = 3
# This many rows show most of the columns that are not whole numbers.
_SAMPLED_ROWS = 64
# A column with this many distinct values holds more than a scale and the usual codes.
_MOST_DISTINCT = 512


def listed(codes: Any) -> list[Any]:
    """Return the argument ``missing_values`` as a list."""
    return [codes] if isinstance(codes, str) or not np.iterable(codes) else list(codes)


def unlisted(states: list[Any], codes: Any) -> list[Any]:
    """Return the states that are not among ``missing_values``, in any case or spelling."""
    keys = set(map(folded, listed(codes)))
    return [state for state in states if folded(state) not in keys]


def _is_among(numbers: list[Any], block: Array) -> Array:
    return np.logical_or.reduce([block == number for number in numbers])


def blanked(table: Table, codes: Any) -> Table:
    """Return a table with NaN or None in place of some codes."""
    if not (codes := set(map(folded, listed(codes))) - {None}):
        return table
    if isinstance(cells := table.values, Encoded):
        are_listed = [folded(each) in codes for each in cells.distinct.tolist()]
        distinct = np.where(are_listed, np.array(None), cells.distinct)
        return replace(table, values=Encoded(cells.codes, distinct))
    numbers = [each for each in codes if isinstance(each, int | float)]
    if not (numbers and (cell := table.find(partial(_is_among, numbers)))):
        return table
    if isinstance(table.values, Shards):
        raise ValueError(f"{table.describe(cell)}, and a Dask array can have no missing values.")
    values = dense(table.values, slice(None))
    return replace(table, values=unmasked(np.ma.masked_array(values, _is_among(numbers, values))))


def _stray_code(values: Array) -> float | None:
    """Return a usual code that lies far outside a column's other distinct values."""
    are_usual = np.isin(values, _USUAL)
    if not are_usual.any() or len(rest := values[~are_usual]) < 2:
        return None
    low, high = float(rest.min()), float(rest.max())
    if (rest % 1).any() or max(-low, high) > _GREATEST_SCALE:
        return None
    for code in values[are_usual].tolist():
        gap = max(low - code, code - high)
        if gap > max(_FAR_RANGES * (high - low), 6) or code < 0 <= low:
            return code
    return None


def _ends(columns: Array, rows: Rows) -> list[Array]:
    blocks = (rows.take(index)[:, columns] for index in rows.chunks())
    return [end for block in blocks for end in (block.min(axis=0), block.max(axis=0))]


def _number_columns(table: Table) -> dict[int, Array]:
    """Return the distinct values of each column that may hold a usual code among whole numbers."""
    if not table.is_numeric:
        if USUAL_CODES.isdisjoint(table.values.meanings):
            return {}
        columns = enumerate(column.values.meanings for column in table.columns())
        return {
            k: np.unique(said)
            for k, said in columns
            if all(isinstance(each, float) and np.isfinite(each) for each in said)
        }
    least, greatest = table.finite_range()
    if not ((least <= _USUAL) & (greatest >= _USUAL)).any():
        return {}
    rows = Rows(table.values)
    whole = np.flatnonzero(~(rows.take(slice(_SAMPLED_ROWS)) % 1).any(axis=0))
    if len(whole):
        whole = whole[np.isin(rows.reduce(partial(_ends, whole)), _USUAL).any(axis=0)]
    if not len(whole):
        return {}
    found = distinct_numbers(replace(rows, columns=whole), most=_MOST_DISTINCT)
    return dict(zip(whole.tolist(), found, strict=True))


def refuse_undeclared_codes(table: Table) -> None:
    """Raise for a code such as -99 among small whole numbers, in a complete table."""
    for column, values in {} if table.of_letters else _number_columns(table).items():
        if (code := _stray_code(values)) is not None:
            raise ValueError(
                f"Column {table.name(column)} of X holds {code:.0f}, far from its other values. If "
                f"that means missing, set missing_values=[{code:.0f}]. If it is a real value, set "
                "missing_values=None."
            )
