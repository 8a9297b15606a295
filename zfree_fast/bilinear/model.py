"""The log-bilinear model: p(y | ids) in proportion to exp(query(ids) . items[y] + bias[y])."""

from typing import Any, NamedTuple

import numpy as np

from ..kernels import layout
from ..kernels.device import CPU, Device
from ..kernels.layout import Array
from ..kernels.maths.simd import LANES, PANEL
from ..kernels.nce.adagrad import BIAS
from ..runtime.blocking import CALL_WORK, Blocking

_OVERFLOW = "The scores overflow float32. Scale the parameters down."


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


def copy_table(table: Array, device: Device) -> Array:
    """Return an aligned copy."""
    copy = device.empty_like(table)
    copy[:] = table
    return copy


def unstack(table: Array, width: int, n_items: int, n_columns: int) -> Embeddings:
    """Return a copy of the parameters in a table of items, contexts and columns."""
    items, contexts, columns = np.split(table[:, :width], [n_items, len(table) - n_columns])
    return Embeddings(items.copy(), table[:n_items, BIAS].copy(), contexts.copy(), columns.copy())


class Ranker:
    """The best items for blocks of queries. The arguments and results are on the host."""

    def __init__(self, items: Array, bias: Array, device: Device) -> None:
        self._items, self._bias = (device.read_only(x, np.float32) for x in (items, bias))
        self._device = device
        most = int(np.clip(2 * CALL_WORK // items.size, PANEL, 512))
        blocking = Blocking(max(PANEL, min(most, (1 << 22) // items.size)), most, PANEL)
        self.blocking = blocking.on(device, 6 * len(bias), items.size)

    def best(
        self, queries: Array, excluded: Any, k: int, *, normalise: bool
    ) -> tuple[Array, Array]:
        """Return each row's best items that a CSR matrix leaves, and their scores or log p."""
        device = self._device
        indptr, indices = (
            device.put(x.astype(np.int64)) for x in (excluded.indptr, excluded.indices)
        )
        found = device.ranking.best_items(
            self._items, self._bias, device.put(queries), (indptr, indices), k, normalise
        )
        items, scores, normalisers = map(device.get, found)
        if not (np.isfinite(scores).all() and np.isfinite(normalisers).all()):
            raise ValueError(_OVERFLOW)
        return items, np.minimum(scores - normalisers[:, None], 0) if normalise else scores


def queries_of(parameters: Embeddings, block: Array, device: Device = CPU) -> Array:
    """Return the padded queries of some context ids, in which -1 is padding."""
    ids = np.ascontiguousarray(block).reshape(-1)
    # The table holds only the contexts that the block uses.
    table = stack([parameters.contexts[ids[ids >= 0]], parameters.columns])
    rows = np.where(ids >= 0, np.cumsum(ids >= 0) - 1, -1).astype(np.int32)
    contexts, order = device.put(rows.reshape(block.shape)), device.xp.arange(len(block))
    queries = device.zeros(len(block), table.shape[1] - LANES, np.float32)
    device.bilinear.build_queries(device.put(table), contexts, order, queries)
    return queries


class Bilinear:
    """Exact conditional probabilities, for blocks of context ids in which -1 is padding.

    The arguments and results are on the host, and the scores are on the device.
    """

    def __init__(self, parameters: Embeddings, device: Device = CPU) -> None:
        self._parameters, self._device = parameters, device
        n_items, width = parameters.items.shape
        self._items = device.products.transposed(device.pad(parameters.items, np.float32))[:width]
        self._bias = device.pad(parameters.bias, np.float32)
        self._bias[n_items:] = -np.inf
        most = int(np.clip((1 << 18) // n_items, 8, 2048))  # Aim for a megabyte of scores.
        blocking = Blocking(max(4, min(most, (1 << 22) // self._items.size)), most, 4)
        self.blocking = blocking.on(device, 4 * len(self._bias), self._items.size)

    def _scores(self, block: Array) -> Array:
        device, queries = self._device, queries_of(self._parameters, block, self._device)
        scores = device.empty(len(block), len(self._bias), np.float32)
        device.products.affine(queries, 0, self._items, self._bias, scores)
        return scores

    def _normalisers(self, scores: Array) -> Array:
        normalisers = self._device.xp.empty(len(scores))
        self._device.softmax.log_normalisers(scores, normalisers)
        if not np.isfinite(normalisers).all():
            raise ValueError(_OVERFLOW)
        return normalisers

    def fill(self, block: Array, out: Array, *, as_logs: bool) -> None:
        """Write every item's probability, or its log."""
        scores = self._scores(block)
        with self._device.filling(out) as target:
            self._device.softmax.normalise(scores, self._normalisers(scores), as_logs, target)

    def log_p(self, block: Array, items: Array) -> Array:
        """Return the log-probability of one item for each row."""
        scores = self._scores(block)
        chosen = np.take_along_axis(scores, self._device.put(items[:, None]), 1)[:, 0]
        return self._device.get(chosen - self._normalisers(scores))
