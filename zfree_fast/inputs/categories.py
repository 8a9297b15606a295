"""Tables whose columns each take a few values, as codes from 0."""

import re
import unicodedata
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from ..kernels.layout import Array
from ..kernels.potts.conditionals import ABSENT
from ..runtime.rows import Rows, dense
from ..runtime.shards import is_dask
from .cells import EXACT, as_category, may_be_missing
from .frames import declared_categories, may_be_rounded
from .no_answer import is_listed
from .tables import Cell, Table

MISSING = ABSENT  # the code of a blank cell, and so the most states of a column
_AS_NUMBERS = "Text that spells a number is that number, so add a letter to tell 1.1 from 1.10."
_MANY_NUMBERS = 20
_MOST_CODES = 256  # a table with greater numbers is more likely to hold years or ids than codes


def _distinct(column: Array) -> tuple[list[Any], Array]:
    """Return a column's values, and which of them each cell holds."""
    if column.dtype != object:
        values, places = np.unique(column, return_inverse=True)
        return values.tolist(), places
    seen: dict[Any, int] = {}
    try:
        picks = [seen.setdefault(value, len(seen)) for value in column.tolist()]
    except TypeError:
        return column.tolist(), np.arange(
            len(column)
        )  # `as_category` will name the odd cell's type
    return list(seen), np.array(picks)


def _as_array(values: list[Any]) -> Array:
    """Return values in their own dtype, if they share one that changes none."""
    kinds = {np.asarray(value).dtype.kind for value in values}
    plain = kinds <= set("iuf") or kinds in ({"U"}, {"b"})
    if plain and (array := np.array(values)).tolist() == values:  # text loses a last NUL
        return array if kinds == {"f"} or not may_be_rounded(array) else np.array(values, object)
    return np.fromiter(values, object)


def check_categories(categories: Any, width: int) -> list[Array]:
    """Return a list of each column's states, which a user gave, as arrays."""
    if len(categories) != width or any(np.ndim(each) != 1 for each in categories):
        raise ValueError(f"categories must hold a list of states for each of the {width} columns.")
    return [_checked(list(states), column) for column, states in enumerate(categories)]


def _checked(states: list[Any], column: int | str) -> Array:
    if not 0 < len(set(map(as_category, states)) - {None}) == len(states) <= MISSING:
        raise ValueError(
            f"Column {column} must have from 1 to {MISSING} states, none blank and no two "
            f"alike, but it has {_some(states)}. {_AS_NUMBERS}"
        )
    return _as_array(states)


def _some(states: Any) -> str:
    shown = list(np.asarray(states, object)[:8])
    return "[" + ", ".join(map(repr, shown)) + (", ...]" if len(states) > 8 else "]")


def _refuse_ambiguous(column: str, texts: list[str]) -> None:
    """Raise for text that may be a blank, and for two texts that may be one number or two codes."""
    first: dict[Any, str] = {}
    for text in texts:
        if may_be_missing(text):
            raise ValueError(
                f"Column {column} of X holds {text!r}, which may be a state or a missing value. If "
                "it is a state, list it with categories=. Otherwise list it in missing_values=."
            )
        label = as_category(text)
        if label is not None and _bare(first.setdefault(label, text)) != _bare(text):
            raise ValueError(
                f"Column {column} of X holds both {first[label]!r} and {text!r}. If they are one "
                f"state, convert the column to numbers. {_AS_NUMBERS}"
            )


def _refuse_a_stray(table: Table, column: int, distinct: list[Any], places: Array) -> None:
    """Raise for a single cell of text among many numbers, as from a typo or a row of totals."""
    are_numbers = [
        isinstance(x, int | float) and abs(x) != np.inf for x in map(as_category, distinct)
    ]
    rows = np.flatnonzero(~np.array(are_numbers)[places])
    if len(rows) == 1 and len(places) > _MANY_NUMBERS:
        cell = Cell(row := int(rows[0]), column, distinct[places[row]])
        if as_category(cell.value) is not None:
            raise ValueError(
                f"{table.describe(cell)}, and a number in every other row. Correct it or drop the "
                "row. If it is a state, list it with categories=."
            )


def _bare(number: str) -> str:
    """Return a number's text without what only its format adds: 1, +1 and 1.0 are alike."""
    return re.sub(r"^\+|\.0*$", "", unicodedata.normalize("NFKC", number).lower())


def _seen(table: Table, column: int, cells: Array) -> Array:
    """Return the states that occur in a column, sorted, each in its first spelling."""
    distinct, places = _distinct(cells)
    _refuse_ambiguous(table.name(column), [x.strip() for x in distinct if isinstance(x, str)])
    if not table.is_numeric:
        _refuse_a_stray(table, column, distinct, places)
    spellings = {as_category(value): value for value in reversed(distinct)}
    spellings.pop(None, None)
    if len(spellings) > MISSING:
        raise ValueError(
            f"Column {table.name(column)} of X has more than {MISSING} different values, which is "
            "the most states. Drop the column, or group its values."
        )
    order = sorted(spellings, key=lambda label: (type(label).__name__, label))
    values = [spellings[label] for label in order]
    return _as_array([value.strip() if isinstance(value, str) else value for value in values])


def find_categories(X: Any, table: Table, missing_values: Any = ()) -> list[Array]:
    """Return each column's states: those declared, all the codes, or else those that occur."""
    values = table.values
    if table.is_numeric:
        least, greatest = table.finite_range()
        if is_dask(X) and may_be_rounded(np.array([least, greatest])):
            raise ValueError(
                f"X holds numbers as large as {max(-least, greatest):g} among floats, which cannot "
                "keep them apart. Recode the long ids, or make every column an integer."
            )
        unnamed = table.names is None and values.dtype != bool
        if unnamed and least == 0 and greatest < _MOST_CODES and not table.find(_is_fractional):
            return [np.arange(greatest + 1, dtype=values.dtype) for _ in range(values.shape[1])]
        columns = Rows(values).reduce(_numbers_by_column, combine=_unions)
    else:
        columns = list(values.T)
    declared = {
        k: [state for state in states if not is_listed(state, missing_values)]
        for k, states in declared_categories(X).items()
    }
    return [
        _checked(declared[k], table.name(k)) if k in declared else _seen(table, k, cells)
        for k, cells in enumerate(columns)
    ]


def column_states(column: Table, declared: list[Any]) -> Array:
    """Return the states of a table's one column: those declared, or else those that occur."""
    if column.is_numeric:
        column.finite_range()
    return _checked(declared, column.name(0)) if declared else _seen(column, 0, column.values[:, 0])


def refuse_identifiers(table: Table, rows: Rows, sizes: Array, remedy: str) -> None:
    """Raise for a column of codes in which every row differs. A weight above 1 is a repeat."""
    if len(rows) <= _MANY_NUMBERS or (rows.weights is not None and rows.weights.min() > 1):
        return
    for column in np.flatnonzero(sizes > _MANY_NUMBERS).tolist():
        if sizes[column] >= len(rows) // 4:
            codes = rows.take(slice(None))[:, column]
            counts = np.bincount(codes[codes != MISSING].astype(int))
            if counts.max() == 1 and len(counts) > _MANY_NUMBERS:
                raise ValueError(
                    f"Column {table.name(column)} of X differs in every row, as a row number does, "
                    f"so it holds no categories. Drop it. Otherwise, {remedy}."
                )


def _unions(first: list[Array], second: list[Array]) -> list[Array]:
    """Return each column's distinct numbers, or just too many of them."""
    return [np.union1d(*pair)[: MISSING + 1] for pair in zip(first, second, strict=True)]


def _numbers_by_column(rows: Rows) -> list[Array]:
    blocks = (list(rows.take(index).T) for index in rows.chunks())
    return reduce(_unions, blocks, list(rows.take(slice(1)).T))


def doubts(table: Table, categories: list[Array], remedy: str) -> list[str]:
    """Return a warning for the first column with each sign that it holds no tidy categories."""
    found: dict[str, str] = {}
    for column, states in enumerate(categories):
        start = f"Column {table.name(column)} of X has the {len(states)} states {_some(states)}"
        if states.dtype.kind == "f" and len(states) > 20 and _is_fractional(states).any():
            found.setdefault("measured", f"{start}. If they are measurements, put them in bins.")
        if states.dtype.kind == "U" and len(set(np.strings.lower(states))) < len(states):
            found.setdefault("mistyped", f"{start}, some of which differ only in case.")
        if states.dtype.kind == "U" and len(states) > 20 and len(categories) == 1 and remedy:
            found["sequences"] = (
                f"{start}. If they are sequences, pass the column alone, as a list."
            )
    return [f"{each} {remedy}".strip() for each in found.values()]


def _is_fractional(block: Array) -> Array:
    return block != np.floor(block) if block.dtype.kind == "f" else np.zeros(1, bool)


def read_codes(table: Table, n_states: int) -> Array:
    """Return a numeric table that must hold codes already."""
    least, greatest = table.finite_range()
    if least < 0 or greatest >= n_states or table.find(_is_fractional):
        cell = table.find(lambda block: (block < 0) | (block >= n_states) | _is_fractional(block))
        assert cell is not None
        raise ValueError(
            f"{table.describe(cell)}, but the parameters are for the codes 0 to {n_states - 1}."
        )
    return dense(table.values, slice(None)).astype(np.uint16, order="C")


def _refuse(table: Table, cell: Cell, states: Array) -> NoReturn:
    raise ValueError(
        f"{table.describe(cell)}, but that column's states are {_some(states)}. Correct "
        "the value, or list every state with categories= before fitting."
    )


class _NumberCodes:
    """Does `encode` for a block of finite numbers, with `MISSING` for one that is no state."""

    def __init__(self, categories: list[Array]) -> None:
        self._columns = []
        for states in categories:
            labels = enumerate(map(as_category, states.tolist()))
            pairs = sorted((label, code) for code, label in labels if isinstance(label, float))
            self._columns.append(np.array([*pairs, (np.inf, MISSING)]).T)

    def __call__(self, block: Array) -> Array:
        out = np.empty(block.shape, np.uint16)
        for column, (numbers, codes) in enumerate(self._columns):
            places = np.searchsorted(numbers, values := block[:, column])
            out[:, column] = np.where(numbers[places] == values, codes[places], MISSING)
        return out


def encode(table: Table, categories: list[Array]) -> Array:
    """Return each cell's place among its column's states, or `MISSING`."""
    values, codes = dense(table.values, slice(None)), np.empty(table.values.shape, np.uint16)
    for column, states in enumerate(categories):
        code_of = {as_category(state): code for code, state in enumerate(states.tolist())}
        code_of[None] = MISSING
        distinct, places = _distinct(values[:, column])
        own = np.array([code_of.get(as_category(value), -1) for value in distinct])[places]
        if own.min() < 0:
            cell = Cell(row := int(own.argmin()), column, values.item(row, column))
            _refuse(table, cell, states)
        codes[:, column] = own
    return codes


def encode_complete(table: Table, categories: list[Array]) -> Rows:
    """Do `encode`, and raise the usual error if a cell is blank or infinite.

    A large table of numbers is left where it is, and encoded a block at a time.
    """
    least, greatest = table.finite_range() if table.is_numeric else (0, 0)
    if not table.is_numeric or max(-least, greatest) >= EXACT:
        codes = encode(table, categories)
        if codes.max() == MISSING:
            replace(table, values=np.where(codes == MISSING, np.float32("nan"), 0)).finite_range()
        return Rows(codes)
    plain = table.values.dtype.kind != "f" and least >= 0
    if plain and all(_begins_with_codes(states, greatest) for states in categories):
        return Rows(table.values, decode=partial(np.asarray, dtype=np.uint16)).held()
    to_codes = _NumberCodes(categories)
    if cell := table.find(lambda block: to_codes(block) == MISSING):
        _refuse(table, cell, categories[cell.column])
    return Rows(table.values, decode=to_codes).held()


def _begins_with_codes(states: Array, greatest: int) -> bool:
    return greatest < len(states) and states[: greatest + 1].tolist() == [*range(greatest + 1)]


def decode(codes: Array, columns: Array, categories: list[Array]) -> Array:
    """Return the states that some codes stand for, in some columns."""
    states = _as_array([state for each in categories for state in each.tolist()])
    if len({each.dtype for each in categories}) == 1:
        states = states.astype(categories[0].dtype)
    return states[np.cumsum([0, *map(len, categories)])[columns] + codes.astype(np.intp)]
