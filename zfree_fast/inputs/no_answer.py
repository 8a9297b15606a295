"""Codes such as -99 for a missing value: those that a user lists, and those left unlisted."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..kernels.layout import Array
from ..kernels.maths.ranges import column_ranges
from ..messages import warn
from ..runtime.rows import Rows, dense
from ..runtime.shards import Shards
from .cells import folded
from .codec import Encoded
from .masks import unmasked
from .tables import Table

_NINES = [10**digits - less for digits in range(2, 8) for less in (1, 2, 3)]  # 99, 98, 97, 999, ...
_RUNS = [int(digit * length) for digit in "678" for length in range(2, 6)]  # 66, 666, ...
_DECIMALS = [99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
_LONG = [sign * code for code in _NINES + _RUNS + _DECIMALS for sign in (1, -1)]
# These are seldom answers, unlike the short codes, which are suspect only beyond a gap.
USUAL_CODES = {-7, -8, -9, *_LONG, *np.array(_LONG, np.float32).tolist()}
_CODES = USUAL_CODES | {-1, 7, 8, 9}
_TAIL = 10  # A gap is compared with the spread of this many values next to it.
_SAMPLED_CELLS = 1 << 18
_SIDES = np.array([[-1.0], [1.0]])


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
    # Either a fraction or the cells that hold it may have been rounded to float32.
    for code in [np.float32(each) for each in codes if isinstance(each, float) and each % 1 > 0]:
        codes |= {float(code), float(str(code))}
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


def _numbers(table: Table) -> Array:
    """Return a table's numbers, with NaN for other cells, or a sample of a large complete one."""
    if isinstance(values := table.values, Encoded):
        return values.spread([x if isinstance(x, float) else np.nan for x in values.meanings])
    n_rows, step = values.shape[0], -(-math.prod(values.shape) // _SAMPLED_CELLS)
    if step == 1 or (isinstance(values, np.ndarray) and math.isnan(table.span.least)):
        return dense(values, slice(None))
    for extreme in USUAL_CODES.intersection(table.span[:2]):
        if cell := table.find(partial(np.equal, extreme)):
            return table.near(cell)
    return dense(values, slice(0, n_rows, step))


def _beyond_gap(cells: Array, side: int) -> dict[float, int]:
    """Count the usual codes that lie beyond a gap, above (1) or below (-1) a column's values."""
    values, counts = np.unique(side * cells[np.isfinite(cells)].astype(float), return_counts=True)
    found = {}
    for first in range(len(values) - 1, 1, -1):
        if (code := side * values[first]) not in _CODES:
            break
        others = values[:first]
        gap, step = values[first] - others[-1], others[-1] - others[-2]
        tail = others.repeat(counts[:first])[-_TAIL:]
        spread = (np.ptp(tail) + step / 2) * _TAIL / len(tail)
        # The more cells lie beyond a gap, the less likely a thin tail is to have left it empty.
        is_unlikely = (min(counts[first:].sum(), 8) - 0.5) * (gap - step) >= 4 * spread
        # Counts of days, or of hours, often skip a value before 7 or 8.
        least_gap = step * (3 if side * values[-1] in (7, 8) else 2)
        is_wide = gap >= max(least_gap, np.ptp(others) / (2 if (others % 1).any() else 8))
        if (is_unlikely and is_wide) or (code < -1 and side < 0 and others[-1] <= 0):
            found = dict(zip(side * values[first:], counts[first:], strict=True))
    return found


def _message(table: Table, column: int, codes: list[float], may_list: bool = True) -> str:
    said = ", ".join(f"{code:.7g}" for code in sorted(codes))
    remedy = f"set missing_values=[{said}]. If it is a real value, set missing_values=None"
    return (
        f"Column {table.name(column)} of X holds {said}, far from its other values. If that means "
        f"missing, {remedy if may_list else 'drop those rows'}."
    )


class _Findings(NamedTuple):
    """The columns' ranges, the codes at their ends, and the first column with repeated codes."""

    ranges: Array
    suspects: list[tuple[int, float]]
    repeated: tuple[int, list[float]] | None

    def joined(self, other: "_Findings") -> "_Findings":
        ranges = _SIDES * np.fmax(_SIDES * self.ranges, _SIDES * other.ranges)
        return _Findings(ranges, self.suspects + other.suspects, self.repeated or other.repeated)


def _inspect(table: Table, known: Array | None) -> _Findings:
    """Look for codes at the ends of the columns, outside any ``known`` ranges."""
    if isinstance(table.values, Shards):
        return Rows(table.values).reduce(
            lambda part: _inspect(Table(part.table, None), known), combine=_Findings.joined
        )
    numbers = _numbers(table)
    ranges = column_ranges(numbers)
    outside = ranges == ranges if known is None else _SIDES * ranges > _SIDES * known
    ends = zip(*outside.nonzero(), ranges[outside].tolist(), strict=True)
    if not (suspects := {(k, code): 2 * end - 1 for end, k, code in ends if code in _CODES}):
        return _Findings(ranges, [], None)
    # Where several columns are counts with long tails, others reach 7, 8 or 9 in a burst.
    low, high = ranges if known is None else known
    short = {(column, code) for column, code in suspects if 0 < code < 10 and low[column] == 0}
    if ((low == 0) & (high > 10) & (high < 66)).sum() >= max(3, len(short) / 4):
        suspects = {key: side for key, side in suspects.items() if key not in short}
    n_columns = Counter[float]()
    for (column, _), side in suspects.items():
        n_columns.update(list(found := _beyond_gap(numbers[:, column], side)))
        is_widespread = any(n_columns[code] >= max(2, len(low) / 10) for code in found)
        if sum(found.values()) > 1 or is_widespread:
            return _Findings(ranges, [], (column, list(found)))
    return _Findings(ranges, list(suspects), None)


def check_training_rows(table: Table, *, may_list: bool) -> Array | None:
    """Refuse a usual code that is repeated beyond a gap, and return the columns' ranges.

    Unless the user ``may_list`` codes, there is no way to call it a real value, so only warn.
    """
    if table.of_letters:
        return None
    if table.is_numeric and table.span.greatest - table.span.least < 3:  # This leaves no gap.
        return np.outer(table.span[:2], np.ones(table.values.shape[1]))
    ranges, _, found = _inspect(table, None)
    if found and may_list:
        raise ValueError(_message(table, *found))
    if found:
        warn(_message(table, *found, may_list=False))
    return ranges


def check_new_rows(table: Table, known: Array, *, may_be_counts: bool) -> None:
    """Refuse codes as `fit` does, and warn of any other that is far outside the training ranges."""
    _, suspects, found = _inspect(table, known)
    if found:
        raise ValueError(_message(table, *found))
    for column, code in suspects:
        low, high = known[:, column]
        is_far = max(low - code, code - high) > max(1, (high - low) / 2)
        is_usual = code in USUAL_CODES or not (low % 1 or high % 1)
        if is_far and is_usual and not (may_be_counts and code > 0):
            warn(_message(table, column, [code]))
            return
