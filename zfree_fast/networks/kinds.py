"""Tables whose columns are real numbers, counts or categories."""

from typing import Any, NamedTuple

import numpy as np

from ..inputs import categories
from ..inputs.codec import factorise
from ..inputs.frames import column_kinds
from ..inputs.labels import by_label
from ..inputs.real import real_rows
from ..inputs.tables import Table
from ..kernels.layout import Array
from ..messages import ArgumentError, warn
from ..runtime.rows import Rows

KINDS = REAL, COUNT, CATEGORICAL = "real", "count", "categorical"
_MOST_COUNTED = 100  # greater integers are more likely to be measurements
_MOST_LEVELS = 100
_REMEDY = "give it another of kinds="


class Mixed(NamedTuple):
    """A table as numbers, with a code for each category."""

    values: Array
    kinds: list[str]
    categories: list[Array]  # empty for a column of numbers


def _guess(column: Table, dtype_kind: str) -> str:
    """Return the kind for a column, given NumPy's letter for its dtype, or C for categories."""
    cells = factorise(column.values)
    distinct, meanings = cells.distinct.tolist(), set(cells.meanings)
    if (
        dtype_kind in "bC"
        or len(meanings) <= 2
        or not all(isinstance(x, int | float) for x in meanings)
    ):
        return CATEGORICAL
    are_whole = all(x % 1 == 0 for x in meanings)
    if dtype_kind not in "iuf":
        if any(isinstance(each, str | bytes) for each in distinct):
            return CATEGORICAL if are_whole else REAL
        dtype_kind = "i" if all(isinstance(each, int | np.integer) for each in distinct) else "f"
    is_count = dtype_kind != "f" and min(meanings) >= 0 and max(meanings) <= _MOST_COUNTED
    return COUNT if is_count else REAL


def find_kinds(X: Any, table: Table, given: Any) -> list[str]:
    """Return the ``kinds`` argument as a list, with a default for each column that it leaves."""
    width = table.values.shape[1]
    if isinstance(given, dict):
        labels = table.names or list(range(width))
        if unknown := [name for name in given if name not in labels]:
            raise ArgumentError(f"kinds names the column {unknown[0]!r}, which X does not have.")
        given = [given.get(name) for name in labels]
    given = (
        [given] * width if isinstance(given, str | None) else by_label(given, table.names, "kinds")
    )
    if len(given) != width or not all(kind in (*KINDS, None) for kind in given):
        raise ArgumentError(f"kinds must have one of {KINDS} for each of the {width} columns.")
    columns = zip(given, table.columns(), column_kinds(X, table.values), strict=True)
    return [str(kind or _guess(column, dtype_kind)) for kind, column, dtype_kind in columns]


def read_mixed(X: Any, table: Table, kinds: list[str], missing_values: Any) -> Mixed:
    """Check a complete table against its columns' kinds."""
    declared = categories.declared_states(X, missing_values)
    out, states = np.empty(table.values.shape, order="F"), []
    for k, (kind, column) in enumerate(zip(kinds, table.columns(), strict=True)):
        own = np.empty(0)
        if kind == CATEGORICAL:
            own = categories.column_states(column, declared.get(k) or None)
            out[:, k] = categories.encode(column, [own]).take(slice(None))[:, 0]
            for message in categories.doubts(column, [own], remedy=""):
                warn(message)
        else:
            out[:, k] = real_rows(column).take(slice(None))[:, 0]
        if kind == COUNT and (cell := column.numeric().find(lambda x: (x < 0) | (x % 1 != 0))):
            raise ValueError(
                f"{column.describe(cell)}, which is no count. Correct it, or {_REMEDY}."
            )
        states.append(own)
    return Mixed(out, kinds, states)


def refuse_many_levels(table: Table, mixed: Mixed, observed: Rows) -> None:
    """Raise for a column of categories that is a row number, or has too many to regress."""
    sizes = np.array(list(map(len, mixed.categories)))
    categories.refuse_identifiers(table, observed, sizes, _REMEDY)
    if sizes.max() > _MOST_LEVELS:
        raise ValueError(
            f"Column {table.name(int(sizes.argmax()))} of X has {sizes.max()} categories, and the "
            f"most is {_MOST_LEVELS}. Group them, drop the column, or {_REMEDY}."
        )
