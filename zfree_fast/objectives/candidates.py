"""Ranking and binary NCE: telling each row's positive from negatives drawn from noise."""

import math
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from ..kernels.device import Device
from ..kernels.layout import Array, padded
from ..kernels.maths.simd import PANEL
from ..kernels.nce import grouping, sampled
from ..kernels.nce.grouping import TableGradient, packing
from ..kernels.nce.links import NceOptions
from ..kernels.nce.sampled import Factors, Items
from ..runtime.blocking import Blocking, Sums, cut
from ..runtime.threads import Threads

_TASK_WORK = 1 << 21  # Fewer multiplications are not worth a thread.
_NO_ROWS = np.empty(0, np.int64)


class Candidates(NamedTuple):
    """Each row's query, and the ids of the items that it chooses among."""

    queries: Array
    positives: Array
    negatives: Array  # a row for each query, or a vector if they share it


class Scores(NamedTuple):
    """A model's scores for each row's candidates."""

    positive: Array  # less its log q
    negative: Array
    log_q_negative: Array  # a row for each positive, or one for all


def _blocks(n_rows: int, device: Device, row_cells: int, row_work: int, tile: int) -> list[slice]:
    least = max(tile, _TASK_WORK // row_work)
    if n_rows < 2 * least and not device.is_gpu:
        return [slice(0, n_rows)]
    return cut(n_rows, Blocking(least, 8 * least, tile).on(device, row_cells, row_work))


def score_losses(
    options: NceOptions, scores: Scores, shares: Array, engine: Threads
) -> tuple[Array, Array, Array]:
    """Return each row's loss, and the gradient of their sum times ``shares`` by both scores."""
    positive, negative, log_q = scores
    n_rows, count = negative.shape
    device, dtype = engine.device, negative.dtype
    weights = device.put(shares.astype(dtype))
    losses = device.xp.empty(n_rows)
    by_positive = device.xp.empty(n_rows, dtype)
    by_negative = device.xp.empty((n_rows, count), dtype)

    def part(index: slice) -> None:
        given = negative[index], log_q[index] if len(log_q) > 1 else log_q
        line = device.xp.empty(padded(count + 1), dtype)
        results = losses[index], by_positive[index], by_negative[index]
        device.nce.given_scores(options, positive[index], given, weights[index], line, results)

    blocks = _blocks(n_rows, device, count, row_work=8 * (count + 64), tile=1)
    engine.run([partial(part, index) for index in blocks])
    return losses, by_positive, by_negative


def contrast(
    options: NceOptions, items: Items, rows: Candidates, shares: Array, engine: Threads
) -> Factors:
    """Return each row's loss on a table, and the gradient of their sum times ``shares``."""
    queries, positives, negatives = rows
    device, dtype = engine.device, queries.dtype
    n_rows, width = queries.shape
    count = options.n_negatives
    weights = device.put(shares.astype(dtype))
    if device.is_gpu:
        return cast(Any, device.nce).contrast(options, items, rows, weights)
    n_own = count if negatives.ndim == 2 else 0
    batch = sampled.new_batch(queries, positives, weights, n_own)
    entries = np.empty(n_rows + negatives.size, np.int64)
    sort = partial(grouping.sort_candidates, len(items.table), positives, negatives, entries)
    row_work = (count + 8) * (width + 16)

    def own(index: slice) -> None:
        sampled.own_negatives(options, items, negatives[index], sampled.rows_of(batch, index))

    def shared(index: slice) -> Sums:
        block = sampled.rows_of(batch, index)
        return 0.0, (sampled.shared_gradient(options, items, negatives, block),)

    by_shared = np.empty((0, width + 1), dtype)
    if not n_own:  # Matrix products do about 16 multiplications in the time of a gathered one.
        sort()
        (by_shared,) = engine.sum(shared, _blocks(n_rows, device, count, row_work // 16, PANEL))[1]
    elif len(blocks := _blocks(n_rows, device, count, row_work, tile=1)) == 1:
        sort()
        sampled.own_negatives(options, items, negatives, batch)
    else:  # The sort needs only the ids, so it runs beside the rows.
        engine.run([sort, *(partial(own, index) for index in blocks)])
    return Factors(batch.losses, batch.by_query, batch.by_score[:, : n_own + 1], by_shared, entries)


def contrast_in_batch(
    ranking: bool, queries: Array, table: Array, log_q: Array, shares: Array, engine: Threads
) -> tuple[Array, Array, Array]:
    """Return each row's loss, and the gradient of their sum times ``shares`` by queries and table.

    Row i's positive is item i, and its negatives are all the other items.
    """
    device, dtype = engine.device, queries.dtype
    count, width = table.shape
    if device.is_gpu:  # The binary link subtracts log K, with a K that counts the masked positive.
        bias = device.xp.full(count, 0 if ranking else -math.log1p(-1 / count), dtype)
        ids = device.xp.arange(count)
        rows = Candidates(queries, ids[: len(queries)], ids)
        options = NceOptions(ranking, mask_hits=True, n_negatives=count)
        factors = contrast(options, Items(table, bias, log_q, width), rows, shares, engine)
        by_item = by_table(factors, queries, count, engine, sparse=False).by_item
        return factors.losses, factors.by_query, by_item
    towers = queries, table, log_q
    losses, by_query = np.empty(len(queries)), np.empty(queries.shape, dtype)

    def part(index: slice) -> Sums:
        return 0.0, (sampled.in_batch(ranking, towers, shares, index, losses, by_query),)

    blocks = _blocks(len(queries), device, count, (count + 8) * (width + 16) // 4, PANEL)
    return losses, by_query, engine.sum(part, blocks)[1][0]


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
    entries, width, dtype = factors.entries, queries.shape[1], queries.dtype
    terms = grouping.terms_of(queries, factors.by_score, factors.by_shared)
    fields = packing(n_items, len(terms.sources), terms.multiples.shape[1])
    rows = grouping.distinct_rows(fields, entries) if sparse else _NO_ROWS
    height = len(rows) if sparse else n_items
    by_item = np.zeros((height, width), np.uint16 if in_bfloat16 else dtype)
    by_bias = np.zeros(height, dtype)

    def part(start: int, stop: int) -> None:
        first = np.searchsorted(rows, entries[start] >> fields.row)  # It is 0 if dense.
        span = entries[start:stop]
        grouping.sum_runs(fields, terms, span, not sparse, by_item[first:], by_bias[first:])

    if len(entries) <= (step := max(1, 2 * _TASK_WORK // (width + 16))):
        grouping.sum_runs(fields, terms, entries, not sparse, by_item, by_bias)
    else:  # Each task starts at an item's first entry.
        heads = np.unique(entries[::step] >> fields.row) << fields.row
        ends = pairwise([*np.searchsorted(entries, heads), len(entries)])
        engine.run([partial(part, start, stop) for start, stop in ends])
    return TableGradient(rows, by_item, by_bias, np.array([height]) if sparse else _NO_ROWS)
