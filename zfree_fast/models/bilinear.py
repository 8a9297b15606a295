"""The log-bilinear model: p(y | ids) in proportion to exp(query(ids) . items[y] + bias[y])."""

from typing import NamedTuple

import numpy as np

from ..kernels import layout, softmax
from ..kernels.bilinear import BIAS, build_queries
from ..kernels.layout import Array
from ..kernels.products import affine, transposed
from ..kernels.simd import LANES
from .protocols import Blocking


class Embeddings(NamedTuple):
    """The parameters. A query is the sum over columns of ``columns[c] * contexts[ids[c]]``."""

    items: Array
    bias: Array
    contexts: Array
    columns: Array


def stack(parts: list[Array]) -> Array:
    """Return the kernels' table for some embeddings, with zeros for each row's scalars."""
    width = parts[0].shape[1]
    table = layout.zeros(sum(map(len, parts)), width + LANES, np.float32, LANES)
    np.concatenate(parts, out=table[:, :width])
    return table


def copy_table(table: Array) -> Array:
    """Return an aligned copy."""
    copy = layout.empty(len(table), table.shape[1], table.dtype, LANES)
    copy[:] = table
    return copy


def unstack(table: Array, width: int, n_items: int, n_columns: int) -> Embeddings:
    """Return a copy of the parameters in a table of items, contexts and columns."""
    items, contexts, columns = np.split(table[:, :width], [n_items, len(table) - n_columns])
    return Embeddings(items.copy(), table[:n_items, BIAS].copy(), contexts.copy(), columns.copy())


class Bilinear:
    """Exact conditional probabilities, for blocks of context ids in which -1 is padding."""

    def __init__(self, parameters: Embeddings) -> None:
        self._parameters, (n_items, width) = parameters, parameters.items.shape
        self._items = transposed(layout.pad(parameters.items, np.float32))[:width]
        self._bias = layout.pad(parameters.bias, np.float32)
        self._bias[n_items:] = -np.inf
        most = int(np.clip((1 << 18) // n_items, 8, 2048))  # a megabyte of scores, if it can be
        self.blocking = Blocking(max(4, min(most, (1 << 22) // self._items.size)), most, 4)

    def _scores(self, block: Array) -> Array:
        """Copy only the embeddings that the block uses into a table."""
        ids = np.ascontiguousarray(block).reshape(-1)
        table = stack([self._parameters.contexts[ids[ids >= 0]], self._parameters.columns])
        rows = np.where(ids >= 0, np.cumsum(ids >= 0) - 1, -1).astype(np.int32)
        queries = layout.zeros(len(block), table.shape[1] - LANES, np.float32)
        build_queries(table, rows.reshape(block.shape), np.arange(len(block)), queries)
        scores = layout.empty(len(block), len(self._bias), np.float32)
        affine(queries, 0, self._items, self._bias, scores)
        return scores

    def _normalised(self, block: Array) -> tuple[Array, Array]:
        scores, normalisers = self._scores(block), np.empty(len(block))
        softmax.log_normalisers(scores, normalisers)
        if not np.isfinite(normalisers).all():
            raise ValueError("The scores overflow float32. Scale the parameters down.")
        return scores, normalisers

    def fill(self, block: Array, out: Array, *, as_logs: bool) -> None:
        """Write every item's probability, or its log."""
        softmax.normalise(*self._normalised(block), as_logs, out)

    def log_p(self, block: Array, items: Array) -> Array:
        """Return the log-probability of one item for each row."""
        scores, normalisers = self._normalised(block)
        return scores[np.arange(len(block)), items] - normalisers

    def best(self, block: Array, items: Array, probabilities: Array | None) -> None:
        """Write each row's likeliest items, best first, and their probabilities if wanted."""
        if probabilities is None:
            softmax.best_columns(self._scores(block), items)
            return
        scores, normalisers = self._normalised(block)
        softmax.best_columns(scores, items)
        np.exp(np.take_along_axis(scores, items, 1) - normalisers[:, None], out=probabilities)
