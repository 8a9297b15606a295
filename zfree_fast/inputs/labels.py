"""Labels on columns and rows, which are followed or refused, and never ignored.

pandas labels an axis 0, 1, 2, ... when it is given nothing, so those alone may stand for no labels.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from ..messages import listing
from .cells import as_category
from .frames import column_names, frame_values, has_index, is_frame, row_labels

Labels = list[Any] | None


def _is_default(labels: list[Any]) -> bool:
    return labels == list(range(len(labels)))


def _comparable(first: list[Any], second: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return both as they are, or else by their meanings: a file's header makes text of 1 and 2."""
    if set(first) == set(second):
        return first, second
    return list(map(as_category, first)), list(map(as_category, second))


def _strays(first: list[Any], second: list[Any]) -> str:
    left, right = _comparable(first, second)
    odd = set(left) ^ set(right)
    strays = [repr(x) for x, key in zip(first + second, left + right, strict=True) if key in odd]
    return listing(strays[:5], len(strays)) or "a label is repeated"


def places(labels: Labels, wanted: Labels, name: str, other: str = "X's columns") -> Any:
    """Return an index that puts an axis in the order of some labels, or of 0, 1, 2, ..."""
    if labels is None:
        return slice(None)
    given, known = _comparable(labels, wanted or list(range(len(labels))))
    if given != known and set(given) == set(known) and len(set(given)) == len(given) == len(known):
        place_of = {label: place for place, label in enumerate(given)}
        return [place_of[label] for label in known]
    if given == known or not wanted or _is_default(wanted) or _is_default(labels):
        return slice(None)
    raise ValueError(
        f"The labels of {name} and {other} differ: {_strays(labels, wanted)}. Correct them, or "
        "pass an array to go by position."
    )


def _labels(values: Any) -> Labels:
    is_mapping = isinstance(values, Mapping) and not sparse.issparse(values)
    return list(values) if is_mapping else row_labels(values)


def by_label(values: Any, wanted: Labels, name: str, other: str = "X's columns") -> Any:
    """Return the items of a Series, a DataFrame or a mapping in order. Others are in order."""
    if (labels := _labels(values)) is None:
        return values
    index = places(labels, wanted, name, other)
    if not isinstance(values, Mapping):
        return values.iloc[index].to_numpy()
    return np.fromiter(values.values(), object)[index].tolist()


def in_column_order(values: Any, labels: Labels, name: str) -> Any:
    """Return something for each of a model's columns, in their order whatever its own labels'."""
    return by_label(values, labels, name, "the model's columns")


def fitted_labels(model: Any) -> Labels:
    """Return the labels of the columns of an estimator, which may be another library's."""
    if fitted := getattr(model, "_fitted", None):
        return fitted.labels
    return list(getattr(model, "feature_names_in_", ())) or None


def own_labels(*axes: Labels) -> Labels:
    """Return the first labels that someone chose, of some axes that stand for the same columns."""
    return next((labels for labels in axes if labels and not _is_default(labels)), None)


def square_by_label(matrix: Any, wanted: Labels, name: str) -> Any:
    """Return a matrix with a row and a column for each feature, with both in order.

    If only one axis has labels, the other follows it.
    """
    if not is_frame(matrix):
        return matrix
    rows, columns = row_labels(matrix), column_names(matrix)
    values = frame_values(matrix)
    if values.shape[0] != values.shape[1]:
        return values
    labels = own_labels(columns, rows) or columns
    values = values[places(rows, labels, f"{name}'s rows", "its columns")]
    values = values[:, places(columns, labels, f"{name}'s columns", "its rows")]
    index = places(labels, wanted, name)
    return values[index][:, index]


def require_same_columns(given: Labels, fitted: Labels, whose: str = "the model") -> None:
    """Raise if a table's labels say that it has other columns than a model, or another order."""
    if not given or not fitted or len(given) != len(fitted):
        return
    left, right = _comparable(given, fitted)
    unnamed = _is_default(given) or (_is_default(fitted) and isinstance(left[0], str))
    if left == right or (unnamed and set(left).isdisjoint(right)):
        return
    place = next(k for k, (a, b) in enumerate(zip(left, right, strict=True)) if a != b)
    raise ValueError(
        f"X has the column {given[place]!r} where {whose} has {fitted[place]!r}. Pass the columns "
        "that it was fitted on, in the same order, or an array to go by position."
    )


def require_one_order(*axes: Labels) -> None:
    """Raise unless the labels agree on some axes, along which a result with no labels will lie."""
    wanted = own_labels(*axes)
    if any(places(labels, wanted, "a parameter", "the others") != slice(None) for labels in axes):
        raise ValueError(
            "X and the parameters have their labels in different orders. Sort them alike."
        )


def require_same_rows(X: Any, values: Any, name: str) -> None:
    """Raise if a Series has the rows of X in another order: one of the two may have been sorted."""
    if not (has_index(X) and has_index(values)):
        return
    if not X.index.equals(values.index) and set(X.index) == set(values.index):
        raise ValueError(
            f"{name} has the same row labels as X, but in another order. Pass {name}.loc[X.index] "
            f"to match them by label, or {name}.to_numpy() to match them by position."
        )


def column_labels(own: Labels, labels: Any, width: int) -> list[Any]:
    """Return the given labels, else a model's ``own``, else positions."""
    given = in_column_order(labels, own, "labels")
    names = list((own or range(width)) if labels is None else given)
    if len(names) != width:
        raise ValueError(f"There are {len(names)} labels, but the model has {width} columns.")
    return names
