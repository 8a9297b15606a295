"""The log-bilinear model: p(y | ids) in proportion to exp(query(ids) . items[y] + bias[y])."""

from typing import NamedTuple

import numpy as np

from ..kernels import layout
from ..kernels.device import Device
from ..kernels.layout import Array
from ..kernels.maths.simd import LANES
from ..kernels.nce.adagrad import BIAS


class Embeddings(NamedTuple):
    """The parameters. A query is the sum over columns of ``columns[c] * contexts[ids[c]]``."""

    items: Array
    bias: Array
    contexts: Array
    columns: Array


def for_kernels(embeddings: Embeddings) -> Embeddings:
    """Return read-only float32 parameters, which are views where possible."""
    return Embeddings._make(layout.read_only(each, np.float32) for each in embeddings)


def stack(parts: list[Array]) -> Array:
    """Return the kernels' table for some embeddings, with zeros for each row's scalars."""
    width = parts[0].shape[1]
    table = layout.zeros(sum(map(len, parts)), width + LANES, np.float32, LANES)
    np.concatenate(parts, out=table[:, :width])
    return table


def copy_table(table: Array, device: Device) -> Array:
    """Return an aligned copy."""
    copy = device.empty_like(table)
    copy[:] = table
    return copy


def unstack(table: Array, width: int, n_items: int, n_columns: int) -> Embeddings:
    """Return a copy of the parameters in a table of items, contexts and columns."""
    items, contexts, columns = np.split(table[:, :width], [n_items, len(table) - n_columns])
    return Embeddings(items.copy(), table[:n_items, BIAS].copy(), contexts.copy(), columns.copy())
