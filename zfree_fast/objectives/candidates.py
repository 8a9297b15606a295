"""Ranking and binary NCE: telling each row's positive from negatives drawn from noise."""

from functools import partial
from itertools import pairwise

import numpy as np

from ..engines.blocking import Blocking, Sums, cut
from ..engines.threads import Threads
from ..kernels.device import Device
from ..kernels.layout import Array
from ..kernels.maths.simd import LANES, PANEL
from ..kernels.nce.grouping import Terms, packing
from ..kernels.nce.links import NceOptions
from ..kernels.nce.sampled import Batch, Items

_TASK_WORK = 1 << 21  # multiplications that are worth handing to a thread


def _blocking(device: Device, row_cells: int, row_work: int, multiple: int = 1) -> Blocking:
    least = max(multiple, _TASK_WORK // row_work)
    return Blocking(least, most=8 * least, multiple=multiple).on(device, row_cells, row_work)


def _dot(losses: Array, shares: Array) -> float:
    return float(np.einsum("n,n", losses, shares))


def score_sums(
    options: NceOptions,
    positive: Array,
    negative: tuple[Array, Array],
    shares: Array,
    engine: Threads,
) -> tuple[float, tuple[Array, Array]]:
    """Return the sum of ``shares`` times each row's loss, and its gradient by both scores.

    ``positive`` is corrected already. ``negative`` is scores and their log q, in one row or in all.
    """
    (scores, log_q), weights, device = negative, shares.astype(positive.dtype), engine.device
    out = device.xp.empty(len(scores)), np.empty_like(positive), np.empty_like(scores)

    def part(index: slice) -> None:
        given = scores[index], log_q[index] if len(log_q) > 1 else log_q
        line = device.empty(1, options.n_negatives + 1, scores.dtype)[0]
        results = out[0][index], out[1][index], out[2][index]
        device.nce.given_scores(options, positive[index], given, weights[index], line, results)

    blocks = cut(len(scores), _blocking(device, scores.shape[1], 16 * (scores.shape[1] + 64)))
    engine.run([partial(part, index) for index in blocks])
    return _dot(out[0], shares), out[1:]


class TableLoss:
    """The sum of ``shares`` times each row's loss on an embedding table, and its gradients.

    ``rows`` are the queries, the positives, and the negatives, which are a vector if shared. The
    table's gradient is kept in factors until `by_table` is called.
    """

    def __init__(
        self,
        options: NceOptions,
        items: Items,
        rows: tuple[Array, Array, Array],
        shares: Array,
        engine: Threads,
    ) -> None:
        (queries, positives, negatives), dtype = rows, items.table.dtype
        self.device = device = engine.device
        n_own = options.n_negatives if negatives.ndim == 2 else 0
        by_score = device.empty(len(queries), n_own + 1, dtype, LANES if n_own else 1)
        losses, self.by_query = device.xp.empty(len(queries)), np.empty_like(queries)
        batch = Batch(queries, positives, shares.astype(dtype), losses, self.by_query, by_score)
        self._n_items, ones = len(items.table), device.xp.ones(len(queries), dtype)
        row_work = (options.n_negatives + 8) * (items.width + 16)

        def own(index: slice) -> None:
            device.nce.own_negatives(
                options, items, negatives[index], Batch(*(x[index] for x in batch))
            )

        def shared(index: slice) -> Sums:
            by_item = device.empty(len(negatives), items.width, dtype)
            work = device.nce.shared_scratch(by_item, device.xp.empty(len(negatives), dtype))
            part = Batch(*(x[index] for x in batch))
            device.nce.shared_negatives(options, items, negatives, part, work)
            return 0.0, (work.by_item, work.by_bias)

        if n_own:  # the sort needs only the ids, so it goes beside the rows
            blocks = cut(len(queries), _blocking(device, n_own, row_work))
            engine.run([partial(self._sort, *rows[1:]), *(partial(own, at) for at in blocks)])
            self._terms = Terms(queries, ones, by_score)
        else:
            self._sort(positives, negatives)
            blocks = cut(len(queries), _blocking(device, 2 * len(negatives), row_work // 16, PANEL))
            _, (by_item, by_bias) = engine.sum(shared, blocks)
            sources = np.concatenate([queries, by_item[:, : items.width]])
            self._terms = Terms(sources, np.concatenate([ones, by_bias]), by_score)
        self.loss = _dot(losses, shares)

    def _sort(self, positives: Array, negatives: Array) -> None:
        """List an entry for each positive and negative, by item."""
        n_rows, count, own = len(positives), negatives.shape[-1], negatives.ndim == 2
        device = self.device
        ranges = (n_rows, count + 1) if own else (n_rows + count, 1)
        self._fields = fields = packing(self._n_items, *ranges)
        entries, spare = (device.xp.empty(n_rows + negatives.size, np.int64) for _ in range(2))
        ids, source = (negatives, 0) if own else (negatives[:, None], n_rows)
        device.grouping.list_entries(fields, positives[:, None], 0, ranges[1] - 1, entries)
        device.grouping.list_entries(fields, ids, source, 0, entries[n_rows:])
        if device.grouping.sort_entries(fields, entries, spare):
            entries, spare = spare, entries
        self._entries = entries
        self.rows = spare[: device.grouping.list_rows(fields, entries, spare)].copy()

    def by_table(self, engine: Threads, *, sparse: bool, scale: float = 1) -> tuple[Array, Array]:
        """Return ``scale`` times the gradients by the table and the biases.

        If ``sparse``, they are for ``rows`` alone: the items that were touched, in order.
        """
        (sources, biases, multiples), entries, rows = self._terms, self._entries, self.rows
        device = self.device
        if scale != 1:
            sources, biases = scale * sources, scale * biases
        dtype, width, shift = sources.dtype, sources.shape[1], self._fields.row
        terms = Terms(device.read_only(sources, dtype), biases, multiples)
        height = len(rows) if sparse else self._n_items
        out = device.xp.zeros((height, width), dtype), device.xp.zeros(height, dtype)

        places = device.xp.arange(len(rows)) if sparse else rows

        def part(runs: slice, span: slice) -> None:
            pairs = rows[runs], places[runs]
            device.grouping.sum_runs(self._fields, terms, entries[span], pairs, out)

        step = len(entries) if device.is_gpu else max(1, 2 * _TASK_WORK // (width + 16))
        heads = np.unique(entries[::step] >> shift)  # each task starts at an item's first entry
        cuts = _cut_at(rows, heads), _cut_at(entries, heads << shift)
        engine.run([partial(part, *pair) for pair in zip(*cuts, strict=True)])
        return out


def _cut_at(values: Array, heads: Array) -> list[slice]:
    return [slice(*pair) for pair in pairwise([*np.searchsorted(values, heads).tolist(), None])]
