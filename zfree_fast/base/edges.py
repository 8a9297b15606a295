"""A network's edges as records, and what its resamples say about each."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ..kernels.layout import Array
from ..runtime.rows import slices

_DENSE_CELLS = 1 << 20


class Bootstrap(NamedTuple):
    """The result of a network's ``bootstrap``."""

    edges: Array
    lower: Array
    upper: Array
    inclusion: Array
    n_degenerate: int
    networks: Array


def summarise(
    whole: Array, networks: Array, least: Array, level: float, names: list[Any], n_degenerate: int
) -> Bootstrap:
    """Return inclusion rates, and percentile intervals that allow for the ``least`` errors."""
    first, second = np.nonzero(np.triu(networks.any(axis=0) | (whole != 0)))
    table = np.empty((3, len(first)))
    for index in slices(len(first), max(1, _DENSE_CELLS // len(networks))):
        values = networks[:, first[index], second[index]]
        table[:2, index] = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
        table[2, index] = (values != 0).mean(axis=0)
    weights, reach = whole[first, second], ndtri((1 + level) / 2) * least[first, second]
    np.minimum(table[0], weights - reach, out=table[0], where=reach > 0)
    np.maximum(table[1], weights + reach, out=table[1], where=reach > 0)
    matrices = np.zeros((3, *whole.shape))
    matrices[:, first, second] = matrices[:, second, first] = table
    spread = dict(zip(("lower", "upper", "inclusion"), table, strict=True))
    edges = edge_records(names, first, second, weights, **spread)
    lower, upper, inclusion = matrices
    return Bootstrap(edges, lower, upper, inclusion, n_degenerate, networks)


def edge_records(
    names: list[Any], first: Array, second: Array, weight: Array, **more: Array
) -> Array:
    """Return a record for each pair of columns, the strongest first."""
    labels = np.fromiter(names, object)
    columns = {"source": labels[first], "target": labels[second], "weight": weight, **more}
    order = np.argsort(keys := -np.abs(weight))
    if not (np.diff(keys[order]) > 0).all():  # Only ties need the slower, stable sort.
        order = np.argsort(keys, kind="stable")
    dtypes = [(name, column.dtype) for name, column in columns.items()]
    records = np.zeros(len(order), dtypes)  # With objects, `np.empty` is seven times as slow.
    for name, column in columns.items():
        records[name] = column[order]
    return records.view(np.recarray)
