"""Tables with a pair of values, or one for each column: 0/1, -1/+1, booleans, 1/2, yes/no."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ..kernels.layout import Array
from ..kernels.placement import holding
from ..runtime.rows import OnEitherDevice, Rows
from ..runtime.shards import Shards, refuse_dask
from .cells import folded, may_be_missing, meaning
from .codec import Encoded, factorise
from .no_answer import USUAL_CODES
from .tables import Cell, Table

Pair = tuple[Any, Any]  # (off, on)
Levels = Pair | list[Pair]  # for the whole table, or for each column
SPINS = (-1, 1)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


class _OtherPairError(ValueError):
    """A column's values are not the table's pair, but may be a pair of its own."""


def _is_ordered(values: Any) -> bool:
    return np.iterable(values) and not isinstance(values, str | bytes | set | frozenset | dict)


def _checked_pair(levels: Any) -> Pair:
    pair = tuple(map(_plain, levels)) if _is_ordered(levels) else ()
    is_pair = len(pair) == 2 and not any(map(_is_ordered, pair))
    if not is_pair or pair[0] == pair[1] or None in map(folded, pair):
        raise ValueError(f"levels must be two different values, (off, on), not {levels!r}.")
    return pair[0], pair[1]


def check_levels(levels: Any) -> Levels:
    """Return the ``levels`` argument as a pair of distinct Python values, or a list of them."""
    if _is_ordered(levels) and (levels := list(levels)) and all(map(_is_ordered, levels)):
        return _shared(list(map(_checked_pair, levels)))
    return _checked_pair(tuple(levels) if isinstance(levels, list) else levels)


def _shared(pairs: list[Pair]) -> Levels:
    return pairs[0] if len({tuple(map(folded, pair)) for pair in pairs}) == 1 else pairs


def by_column(levels: Levels, width: int) -> list[Pair]:
    """Return each column's pair."""
    if isinstance(levels, list) and len(levels) != width:
        raise ValueError(f"levels has {len(levels)} pairs, but there are {width} columns.")
    return levels if isinstance(levels, list) else [levels] * width


def is_spin(levels: Levels) -> bool:
    """Return whether every column's pair is -1 and +1."""
    return isinstance(levels, tuple) and set(map(folded, levels)) == set(SPINS)


def _order(seen: list[Any], orders: list[list[Any]]) -> Pair:
    """Make a pair from one or two values: by the categories, else by sorting."""
    meanings = {folded(value) for value in seen}
    declared = {}
    for order in dict.fromkeys(map(tuple, orders)):
        distinct = {folded(value): value for value in order}
        if len(seen) == 2:
            distinct = {key: value for key, value in distinct.items() if key in meanings}
        if len(distinct) == 2 and meanings <= distinct.keys():
            declared[tuple(distinct)] = _checked_pair(distinct.values())
    if len(declared) > 1:
        first, second, *_ = declared.values()
        raise ValueError(
            f"The categorical columns of X disagree on their order: {first} and {second}. "
            "Say which value is which with levels=(off, on)."
        )
    if declared:
        return next(iter(declared.values()))
    if ambiguous := list(filter(may_be_missing, seen)):
        raise ValueError(
            f"X holds {ambiguous[0]!r}, which may be a level or a missing value. If it is a level, "
            "say so with levels=(off, on). Otherwise list it in missing_values=."
        )
    if len(seen) == 2:
        return _checked_pair(sorted(seen, key=lambda v: (isinstance(folded(v), str), folded(v))))
    if meanings <= {0, 1}:
        return (False, True) if isinstance(seen[0], bool) else (0, 1)
    if meanings == {-1}:
        return SPINS
    raise ValueError(
        f"Every value in X is {seen[0]!r}, which could be off or on. "
        "Say which with levels=(off, on)."
    )


def _refuse(table: Table, cell: Cell, levels: Pair) -> NoReturn:
    held = list(dict.fromkeys(table.near(cell)[:, cell.column].tolist()))
    listed = ", ".join(map(repr, held[:5])) + (", ..." if len(held) > 5 else "")
    said = set(map(folded, held))
    is_third = len(said) > 2 and said >= set(map(folded, levels))
    raise (ValueError if is_third else _OtherPairError)(
        f"{table.describe(cell)}, but the two levels are {levels[0]!r} and {levels[1]!r} (that "
        f"column's values are {listed}). Recode or drop the column, list any missing-value code in "
        "missing_values=, or set a threshold with binarize=."
    )


def _neither(pair: tuple[Any, ...], block: Array) -> Array:
    return (block != pair[0]) & (block != pair[1])


def _as_bits(block: Array) -> Array:
    return block.view(bool)


def _read_numbers(table: Table, levels: Pair | None) -> tuple[Rows, Pair]:
    extremes = list(dict.fromkeys(table.finite_range()))
    pair = levels or _order(extremes, [])
    if any(isinstance(folded(level), str) for level in pair):
        _refuse(table, table.cell(0, 0), pair)
    numbers = tuple(folded(level) if isinstance(level, str) else level for level in pair)
    whole = table.values.dtype.kind != "f" and extremes[-1] - extremes[0] <= 1
    are_known = (whole or table.span.are_bits) and {*extremes} <= {*numbers}
    cell = None if are_known else table.find(partial(_neither, numbers))
    if cell and levels is None:  # the stray value may be one of the extremes
        values, counts = np.unique(table.near(cell), return_counts=True)
        if len(values) > 1:
            pair = _order(values[np.argsort(-counts, kind="stable")[:2]].tolist(), [])
        cell = table.find(partial(_neither, pair))
    if cell:
        _refuse(table, cell, pair)
    are_bits = numbers == (0, 1) and table.values.dtype.itemsize == 1
    decode = OnEitherDevice(_as_bits) if are_bits else OnEitherDevice(np.equal, numbers[1])
    return Rows(table.values, decode=decode), pair


def _usual_spellings(cells: Encoded) -> list[Any]:
    """Return the two commonest levels, each in its commonest spelling."""
    spellings = Counter(cells.distinct.tolist())
    if len(spellings) > 2:
        spellings = cells.counts()
    counts, usual = Counter[Any](), dict[Any, Any]()
    for value, count in spellings.most_common():
        counts[level := folded(value)] += count
        usual.setdefault(level, _plain(value))
    if len(counts) == 1 and len(spellings) == 2:
        raise ValueError(
            f"X holds only {tuple(cells.counts())}, which may be two levels or two spellings of "
            "one. Say which values are meant with levels=(off, on)."
        )
    return [usual[level] for level, _ in counts.most_common(2)]


def _read_text(table: Table, levels: Pair | None, orders: list[list[Any]]) -> tuple[Rows, Pair]:
    table.refuse_times()
    cells, values = table.values, table.values.distinct.tolist()
    odd = [x if isinstance(x, float) and not math.isfinite(x) else 0 for x in map(meaning, values)]
    if any(odd):
        replace(table, values=cells.spread(odd, np.float16)).finite_range()
    off, on = levels = levels or _order(_usual_spellings(cells), orders)
    if folded(off) != folded(on):  # levels such as "a" and "A" must be spelled exactly
        off, on, *values = map(folded, [off, on, *values])
    if cell := table.first([value not in (off, on) for value in values]):
        _refuse(table, cell, levels)
    return Rows(cells.spread([value == on for value in values], bool)), levels


def _one_pair(table: Table, pair: Pair | None, orders: list[list[Any]]) -> tuple[Rows, Pair]:
    return _read_numbers(table, pair) if table.is_numeric else _read_text(table, pair, orders)


def _own_pairs(
    table: Table, pairs: list[Any], orders: dict[int, list[Any]]
) -> tuple[Rows, list[Pair]]:
    """Read each column by itself. A constant one takes the pair of another that has its value."""
    columns, pairs = list(table.columns()), list(pairs)
    bits = np.empty(table.values.shape, bool)
    seen = [set(map(folded, factorise(column.values).distinct.tolist())) for column in columns]
    for k in sorted(range(len(pairs)), key=lambda k: len(seen[k]) == 1):
        if pairs[k] is None and len(seen[k]) == 1 and k not in orders:
            others = (pair for pair in pairs if pair and seen[k] <= set(map(folded, pair)))
            pairs[k] = next(others, None)
        if pairs[k] is None and (codes := list(seen[k] & USUAL_CODES)):
            raise ValueError(
                f"Column {table.name(k)} of X holds {codes[0]:.0f}. If that means missing, set "
                f"missing_values=[{codes[0]:.0f}]. If it is a level, list each column's in levels=."
            )
        rows, pairs[k] = _one_pair(columns[k], pairs[k], [orders[k]] if k in orders else [])
        bits[:, k] = rows.take(slice(None))[:, 0]
    return Rows(bits), pairs


def two_valued(
    table: Table, levels: Levels | None, orders: dict[int, list[Any]] | None = None
) -> tuple[Rows, Levels]:
    """Read a table as bits, finding its levels unless they are given.

    ``orders`` are the categories that some columns declare.
    """
    width, orders = table.values.shape[1], orders or {}
    if isinstance(levels, list):
        refuse_dask(table.values, "A pair of levels for each column")
        return _own_pairs(table, by_column(levels, width), orders)
    try:
        return _one_pair(table, levels, list(orders.values()))
    except _OtherPairError:
        if levels or isinstance(table.values, Shards):
            raise
    rows, pairs = _own_pairs(table, [None] * width, orders)
    return rows, _shared(pairs)


def _as_array(values: list[Any]) -> Array:
    kinds = set(map(type, values))
    return np.array(values, dtype=None if len(kinds) == 1 or kinds == {int, float} else object)


def in_levels(
    on: Array, levels: Levels, like: np.dtype[Any] | None = None, columns: Any = slice(None)
) -> Array:
    """Write bits in the data's own values, and in its dtype if that can hold them.

    ``columns`` are those of the last axis.
    """
    cells = [level for pair in levels for level in pair] if isinstance(levels, list) else [*levels]
    pairs = _as_array(cells)
    if like is not None and like.kind in "biuf" and all(isinstance(x, int | float) for x in cells):
        numbers = np.array(cells)
        pairs = numbers.astype(like) if (numbers.astype(like) == numbers).all() else numbers
    if cells == [0, 1] and pairs.dtype.kind in "biuf" and on.dtype == bool:
        return on.astype(pairs.dtype)
    pairs = pairs.reshape(-1, 2)[columns if isinstance(levels, list) else slice(None)]
    pairs = holding(on).put(pairs)
    return np.where(on, pairs[:, 1], pairs[:, 0])


def between_levels(levels: Levels, columns: Array) -> Callable[[Array], Array]:
    """Return a function from some cells' probabilities of being on to their expected values."""
    pairs = levels if isinstance(levels, list) else [levels]
    places = columns * isinstance(levels, list)
    meanings = np.array([list(map(folded, pair)) for pair in pairs], object)
    for place in np.unique(places) if len(pairs) > 1 else [0]:
        if str in map(type, meanings[place]):
            raise ValueError(
                f"The levels {pairs[place]} are not numbers, so they have no mean. Use how='mode' "
                "or how='sample', or recode the data as 0 and 1."
            )
    off, on = meanings[places].T.astype(np.float64)
    return lambda chances: off * (1.0 - chances) + on * chances
