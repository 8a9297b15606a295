"""Tables whose columns are real numbers, counts or categories."""

from typing import Any, NamedTuple

import numpy as np

from ..inputs import categories
from ..inputs.codec import factorise
from ..inputs.frames import categorical_columns
from ..inputs.labels import by_label
from ..inputs.real import real_rows
from ..inputs.tables import Table
from ..kernels.layout import Array
from ..messages import ArgumentError, warn
from ..runtime.rows import Rows

KINDS = REAL, COUNT, CATEGORICAL = "real", "count", "categorical"
_MOST_POINTS = 11  # A column with more distinct numbers than this is no rating scale.
_MOST_LEVELS = 100
_REMEDY = "give it another of kinds="
_DECLARE = "pass a DataFrame in which that column has a categorical type"


class Mixed(NamedTuple):
    """A table as numbers, with a code for each category."""

    values: Array
    kinds: list[str]
    categories: list[Array]  # empty for a column of numbers


def _default_kind(column: Table) -> str:
    """Return the kind that a column's own values imply, whatever their type."""
    meanings = factorise(column.values).meanings
    are_words = [not isinstance(each, int | float) for each in meanings]
    if len(set(meanings)) > 2 and not any(are_words):
        return REAL
    if are_words.count(False) > max(_MOST_POINTS, sum(are_words)) and (
        cell := column.first(are_words)
    ):
        raise ValueError(
            f"{column.describe(cell)}, among many numbers. If that means missing, list it in "
            f"missing_values=. Otherwise correct it, or {_REMEDY}."
        )
    return CATEGORICAL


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
    declared = categorical_columns(X)
    return [
        str(kind or (CATEGORICAL if k in declared else _default_kind(column)))
        for k, (kind, column) in enumerate(zip(given, table.columns(), strict=True))
    ]


def read_mixed(X: Any, table: Table, kinds: list[str], missing_values: Any) -> Mixed:
    """Check a complete table against its columns' kinds."""
    declared = categories.declared_states(X, missing_values)
    out, states = np.empty(table.values.shape, order="F"), []
    for k, (kind, column) in enumerate(zip(kinds, table.columns(), strict=True)):
        own = np.empty(0)
        if kind == CATEGORICAL:
            own = categories.column_states(column, declared.get(k) or None, _DECLARE)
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
