"""Tables whose columns each take a few values, as codes from 0."""

import re
import unicodedata
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..kernels.layout import Array
from ..kernels.potts.conditionals import ABSENT
from ..runtime.rows import Rows, dense
from ..runtime.shards import is_dask
from .cells import as_category, may_be_missing
from .codec import Encoded, code_type, factorise, objects
from .frames import declared_categories, may_be_rounded
from .missing import missing_if_any
from .no_answer import unlisted
from .tables import Table, distinct_numbers

# The code of a blank cell is also the most states that a column can have.
MISSING = ABSENT
_AS_NUMBERS = "Text that spells a number is that number, so add a letter to tell 1.1 from 1.10."
_MANY_NUMBERS = 20
# A table with greater numbers is more likely to hold years or ids than codes.
_MOST_CODES = 256


def _as_array(values: list[Any]) -> Array:
    """Return values in their own dtype, if they share one that changes none."""
    kinds = {np.asarray(value).dtype.kind for value in values}
    plain = kinds <= set("iuf") or kinds in ({"U"}, {"b"})
    if plain and (array := np.array(values)).tolist() == values:  # text loses a last NUL
        return array if kinds == {"f"} or not may_be_rounded(array) else np.array(values, object)
    return objects(values)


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


def _refuse_ambiguous(column: str, texts: list[str], remedy: str) -> None:
    """Raise for text that may be a blank, and for two texts that may be one number or two codes."""
    first: dict[Any, str] = {}
    for text in texts:
        if may_be_missing(text):
            raise ValueError(
                f"Column {column} of X holds {text!r}, which may be a state or a missing value. If "
                f"it is a state, {remedy}. Otherwise list it in missing_values=."
            )
        label = as_category(text)
        if label is not None and _bare(first.setdefault(label, text)) != _bare(text):
            raise ValueError(
                f"Column {column} of X holds both {first[label]!r} and {text!r}. If they are one "
                f"state, convert the column to numbers. {_AS_NUMBERS}"
            )


def _refuse_a_stray(column: Table, remedy: str) -> None:
    """Raise for a single cell of text among many numbers, as from a typo or a row of totals."""
    cells = column.values
    are_text = [not isinstance(x, int | float) or abs(x) == np.inf for x in cells.meanings]
    if sum(are_text) == 1 == cells.spread(are_text).sum() and len(cells.codes) > _MANY_NUMBERS:
        cell = column.first(are_text)
        if cell and as_category(cell.value) is not None:
            raise ValueError(
                f"{column.describe(cell)}, and a number in every other row. Correct it or drop the "
                f"row. If it is a state, {remedy}."
            )


def _bare(number: str) -> str:
    """Return a number's text without what only its format adds: 1, +1 and 1.0 are alike."""
    return re.sub(r"^\+|\.0*$", "", unicodedata.normalize("NFKC", number).lower())


def _sorted_states(name: str, distinct: list[Any]) -> Array:
    """Return the states among a column's values, each in its first spelling."""
    spellings = {as_category(value): value for value in reversed(distinct)}
    spellings.pop(None, None)
    if len(spellings) > MISSING:
        raise ValueError(
            f"Column {name} of X has more than {MISSING} different values, which is "
            "the most states. Drop the column, or group its values."
        )
    order = sorted(spellings, key=lambda label: (type(label).__name__, label))
    values = [spellings[label] for label in order]
    return _as_array([value.strip() if isinstance(value, str) else value for value in values])


def column_states(
    column: Table, declared: list[Any] | None, remedy: str = "list it with categories="
) -> Array:
    """Return the states of a table's one column: those declared, or else those that occur.

    ``remedy`` tells the user how to declare a state that is in doubt.
    """
    if column.is_numeric:
        column.finite_range()
    if declared is not None:
        return _checked(declared, column.name(0))
    distinct = list(factorise(column.values).counts())
    _refuse_ambiguous(column.name(0), [x.strip() for x in distinct if isinstance(x, str)], remedy)
    if not column.is_numeric:
        _refuse_a_stray(column, remedy)
    return _sorted_states(column.name(0), distinct)


def declared_states(X: Any, missing_values: Any) -> dict[int, list[Any]]:
    """Return the categories of each column whose type lists them, less any missing-value codes."""
    return {k: unlisted(states, missing_values) for k, states in declared_categories(X).items()}


def find_categories(X: Any, table: Table, missing_values: Any = ()) -> list[Array]:
    """Return each column's states: those declared, all the codes, or else those that occur."""
    if not table.is_numeric:
        declared = declared_states(X, missing_values)
        return [column_states(column, declared.get(k)) for k, column in enumerate(table.columns())]
    values = table.values
    least, greatest = table.finite_range()
    if is_dask(X) and may_be_rounded(np.array([least, greatest])):
        raise ValueError(
            f"X holds numbers as large as {max(-least, greatest):g} among floats, which cannot "
            "keep them apart. Recode the long ids, or make every column an integer."
        )
    unnamed = table.names is None and values.dtype != bool
    if unnamed and least == 0 and greatest < _MOST_CODES and not table.find(_is_fractional):
        return [np.arange(greatest + 1, dtype=values.dtype) for _ in range(values.shape[1])]
    columns = distinct_numbers(Rows(values), most=MISSING + 1)
    return [_sorted_states(table.name(k), numbers.tolist()) for k, numbers in enumerate(columns)]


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


def _look_up(code_of: list[dict[Any, int]], block: Array | Encoded) -> Array:
    """Return some rows' codes, with `MISSING` for a value that is none of its column's states."""
    cells, width = factorise(block), len(code_of)
    dtype = code_type((len(cells.distinct) + 1) * width)
    pairs = factorise(cells.codes.astype(dtype) * width + np.arange(width, dtype=dtype))
    codes = [  # one for each distinct pair of a value and a column
        code_of[pair % width].get(cells.meanings[pair // width], MISSING)
        for pair in pairs.distinct.tolist()
    ]
    return np.ascontiguousarray(pairs.spread(codes, np.uint16))


def encode(table: Table, categories: list[Array]) -> Rows:
    """Return each cell's place among its column's states, or 0 if it is missing.

    A large table of numbers is left where it is, and encoded a block at a time.
    """
    if table.values.dtype.kind in "biu":
        least, greatest, _ = table.span
        if least >= 0 and all(_begins_with_codes(states, greatest) for states in categories):
            return Rows(table.values, decode=partial(np.asarray, dtype=np.uint16)).held()
    code_of = [
        {as_category(state): code for code, state in enumerate(states.tolist())} | {None: 0}
        for states in categories
    ]
    look_up = partial(_look_up, code_of)
    rows = (
        Rows(table.values, decode=look_up).held()
        if table.is_numeric
        else Rows(look_up(table.values))
    )
    decode = rows.decode or np.asarray
    if cell := Table(rows.table, None).find(lambda block: decode(block) == MISSING):
        raise ValueError(
            f"{table.describe(table.cell(cell.row, cell.column))}, but that column's states are "
            f"{_some(categories[cell.column])}. Correct the value, or list every state with "
            "categories= before fitting."
        )
    return rows


def encode_complete(table: Table, categories: list[Array]) -> Rows:
    """Return the codes of a table, and raise the usual error if a cell is missing or infinite."""
    if table.is_numeric:
        table.finite_range()
    elif (missing := missing_if_any(table)) is not None:
        replace(table, values=np.where(missing, np.float32("nan"), 0)).finite_range()
    return encode(table, categories)


def _begins_with_codes(states: Array, greatest: int) -> bool:
    return greatest < len(states) and states[: greatest + 1].tolist() == [*range(greatest + 1)]


def decode(codes: Array, columns: Array, categories: list[Array]) -> Array:
    """Return the states that some codes stand for, in some columns."""
    states = _as_array([state for each in categories for state in each.tolist()])
    if len({each.dtype for each in categories}) == 1:
        states = states.astype(categories[0].dtype)
    return states[np.cumsum([0, *map(len, categories)])[columns] + codes.astype(np.intp)]
