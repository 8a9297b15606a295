"""Ranking and binary NCE: telling each row's positive from negatives drawn from noise."""

from functools import partial
from itertools import pairwise
from typing import Any, cast

import numpy as np

from ..kernels.device import Device
from ..kernels.layout import Array, read_only
from ..kernels.maths.simd import LANES, PANEL
from ..kernels.nce import grouping, sampled
from ..kernels.nce.grouping import TableGradient, Terms, packing
from ..kernels.nce.links import NceOptions
from ..kernels.nce.sampled import Batch, Factors, Items
from ..runtime.blocking import Blocking, Sums, cut
from ..runtime.threads import Threads

Candidates = tuple[Array, Array, Array]  # queries, positives, and negatives: a vector if shared

_TASK_WORK = 1 << 21  # Fewer multiplications are not worth a thread.


def _blocking(device: Device, row_cells: int, row_work: int, multiple: int = 1) -> Blocking:
    least = max(multiple, _TASK_WORK // row_work)
    return Blocking(least, most=8 * least, multiple=multiple).on(device, row_cells, row_work)


def score_losses(
    options: NceOptions,
    positive: Array,
    negative: tuple[Array, Array],
    shares: Array,
    engine: Threads,
) -> tuple[Array, Array, Array]:
    """Return each row's loss, and the gradient of their sum times ``shares`` by both scores.

    ``positive`` is corrected already. ``negative`` is scores and their log q, in one row or in all.
    """
    scores, log_q = negative
    device = engine.device
    weights = device.put(shares.astype(positive.dtype))
    losses = device.xp.empty(len(scores))
    by_positive, by_negative = np.empty_like(positive), np.empty_like(scores)

    def part(index: slice) -> None:
        given = scores[index], log_q[index] if len(log_q) > 1 else log_q
        line = device.empty(1, options.n_negatives + 1, scores.dtype)[0]
        results = losses[index], by_positive[index], by_negative[index]
        device.nce.given_scores(options, positive[index], given, weights[index], line, results)

    blocks = cut(len(scores), _blocking(device, scores.shape[1], 16 * (scores.shape[1] + 64)))
    engine.run([partial(part, index) for index in blocks])
    return losses, by_positive, by_negative


def contrast(
    options: NceOptions, items: Items, rows: Candidates, shares: Array, engine: Threads
) -> Factors:
    """Return each row's loss on a table, and the gradient of their sum times ``shares``."""
    queries, positives, negatives = rows
    device, dtype = engine.device, queries.dtype
    width, count = items.width, options.n_negatives
    weights = device.put(shares.astype(dtype, copy=False))
    if device.is_gpu:
        return cast(Any, device.nce).contrast(options, items, rows, weights)
    n_own = count if negatives.ndim == 2 else 0
    by_score = device.empty(len(queries), n_own + 1, dtype, LANES if n_own else 1)
    batch = Batch(
        queries, positives, weights, np.empty(len(queries)), np.empty_like(queries), by_score
    )
    entries = np.empty(len(queries) + negatives.size, np.int64)
    row_work = (count + 8) * (width + 16)

    def own(index: slice) -> None:
        sampled.own_negatives(options, items, negatives[index], Batch(*(x[index] for x in batch)))

    def shared(index: slice) -> Sums:
        work = sampled.shared_scratch(device.empty(count, width, dtype), np.empty(count, dtype))
        sampled.shared_negatives(options, items, negatives, Batch(*(x[index] for x in batch)), work)
        return 0.0, (work.by_item, work.by_bias)

    sort = partial(_sort, len(items.table), positives, negatives, entries)
    if n_own:  # The sort needs only the ids, so it runs beside the rows.
        blocks = cut(len(queries), _blocking(device, n_own, row_work))
        engine.run([sort, *(partial(own, at) for at in blocks)])
        by_shared = np.empty((0, width + 1), dtype)
    else:
        sort()
        blocks = cut(len(queries), _blocking(device, 2 * count, row_work // 16, PANEL))
        by_item, by_bias = engine.sum(shared, blocks)[1]
        by_shared = np.column_stack([by_item[:, :width], by_bias])
    if not (finite := np.isfinite(batch.by_query)).all():
        batch.losses[~finite.all(axis=1)] = np.nan
    return Factors(batch.losses, batch.by_query, by_score[:, : n_own + 1], by_shared, entries)


def _sort(n_items: int, positives: Array, negatives: Array, entries: Array) -> None:
    """List an entry for each positive and negative, by item."""
    n_rows, count = len(positives), negatives.shape[-1]
    own = negatives.ndim == 2
    fields = packing(n_items, n_rows, count + 1) if own else packing(n_items, n_rows + count, 1)
    ids, source = (negatives, 0) if own else (negatives[:, None], n_rows)
    grouping.list_entries(fields, positives[:, None], 0, count * own, entries)
    grouping.list_entries(fields, ids, source, 0, entries[n_rows:])
    if grouping.sort_entries(fields, entries, spare := np.empty_like(entries)):
        entries[:] = spare


def by_table(
    factors: Factors,
    queries: Array,
    n_items: int,
    engine: Threads,
    *,
    sparse: bool,
    in_bfloat16: bool = False,
) -> TableGradient:
    """Add up the gradient by the table and the biases, for every item or for those touched.

    The CPU can write the table's gradient as the bits of bfloat16.
    """
    if engine.device.is_gpu:
        return cast(Any, engine.device.grouping).by_table(factors, queries, n_items, sparse)
    *_, multiples, shared, entries = factors
    n_rows, width = queries.shape
    dtype = queries.dtype
    sources = np.concatenate([queries, shared[:, :width]]) if len(shared) else queries
    biases = np.concatenate([np.ones(n_rows, dtype), shared[:, width]])
    terms = Terms(read_only(sources, dtype), biases, np.ascontiguousarray(multiples))
    fields = packing(n_items, len(sources), multiples.shape[1])
    spare = np.empty_like(entries)
    rows = spare[: grouping.list_rows(fields, entries, spare)].copy()
    height, places = (len(rows), np.arange(len(rows))) if sparse else (n_items, rows)
    by_item = np.zeros((height, width), np.uint16 if in_bfloat16 else dtype)
    by_bias = np.zeros(height, dtype)

    def part(runs: slice, span: slice) -> None:
        targets = rows[runs], places[runs]
        grouping.sum_runs(fields, terms, entries[span], targets, (by_item, by_bias))

    step = max(1, 2 * _TASK_WORK // (width + 16))
    heads = np.unique(entries[::step] >> fields.row)  # Each task starts at an item's first entry.
    cuts = zip(_cut_at(rows, heads), _cut_at(entries, heads << fields.row), strict=True)
    engine.run([partial(part, runs, span) for runs, span in cuts])
    counts = np.array([len(rows)] if sparse else [], np.int64)
    return TableGradient(rows if sparse else rows[:0], by_item, by_bias, counts)


def _cut_at(values: Array, heads: Array) -> list[slice]:
    return [slice(*pair) for pair in pairwise([*np.searchsorted(values, heads).tolist(), None])]
