"""Ranking and binary NCE on the scores ``queries[n] @ table[id] + bias[id] - log_q[id]``.

These kernels leave the items' gradient in factors, which `grouping` adds up item by item.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..carving import carve, panels
from ..jit import ZERO, inline, kernel, subroutine
from ..layout import Array, padded, zeros
from ..maths.dense import add_dense_product, transpose
from ..maths.halves import real
from ..maths.simd import (
    LANES,
    PANEL,
    full,
    load,
    load_before,
    prefetch,
    scratch,
    store,
    store_before,
    total,
    where,
)
from .gather import add_row, copy_row, dot, dots, fetch_row, weighted_sum
from .links import NceOptions, link_lanes, link_row

_AHEAD = 8  # rows of the table on their way from memory


class Items(NamedTuple):
    """What is known of each item. Only the ones that a batch names are read."""

    table: Array
    bias: Array
    log_q: Array
    width: int


class Batch(NamedTuple):
    """Some rows, and the places for their results."""

    queries: Array
    positives: Array
    weights: Array
    losses: Array  # unweighted
    by_query: Array
    by_score: Array  # a column for each of a row's own negatives, then one for its positive


class Factors(NamedTuple):
    """A batch's losses and gradients. The table's is in factors, which its queries complete."""

    losses: Array  # unweighted, and NaN where a row's gradient is not finite
    by_query: Array
    by_score: Array  # as in `Batch`
    by_shared: Array  # by each shared negative's embedding, with its bias as a last column
    entries: Array  # as in `grouping`, sorted


class Shared(NamedTuple):
    """The gradient by each shared negative, and the padded scratch for a tile of `PANEL` rows."""

    by_item: Array  # K by width
    by_bias: Array  # K
    items: Array  # K by width
    scores: Array  # K by rows
    queries: Array  # rows by width
    columns: Array  # width by rows: the queries, and later their gradient


def new_batch(queries: Array, positives: Array, weights: Array, n_own: int) -> Batch:
    """Return a batch with room for its results, if each row has ``n_own`` negatives of its own."""
    n_rows, dtype = len(queries), queries.dtype
    by_score = np.empty((n_rows, padded(n_own + 1, LANES) if n_own else 1), dtype)
    by_query = np.empty(queries.shape, dtype)
    return Batch(queries, positives, weights, np.empty(n_rows), by_query, by_score)


def rows_of(batch: Batch, index: slice) -> Batch:
    """Return some of a batch's rows, with their places for the results."""
    is_whole = index.stop - index.start == len(batch.losses)
    return batch if is_whole else Batch._make(each[index] for each in batch)


def _shared_memory(count: int, width: int, dtype: DTypeLike) -> Array:
    """Allocate what `_carve_shared` takes."""
    return zeros((2 * count + 2 * PANEL) * panels(width) + count + panels(count), PANEL, dtype)


@subroutine
def _carve_shared(memory: Array, count: int, width: int) -> Shared:
    by_item, memory = carve(memory, count, width)
    by_bias, memory = carve(memory, ZERO + 1, count)
    items, memory = carve(memory, count, width)
    scores, memory = carve(memory, count, ZERO + PANEL)
    queries, columns = carve(memory, ZERO + PANEL, width)
    return Shared(by_item, by_bias[0], items, scores, queries, columns)


@kernel
def are_drawable(log_q: Array, positives: Array, negatives: Array) -> bool:
    """Return whether every id is in range and has a finite log q. No other kernel here checks."""
    for ids in positives, negatives.reshape(-1):
        for item in ids:
            if np.uint64(item) >= np.uint64(len(log_q)):
                return False
            if not math.isfinite(log_q[np.uint64(item)]):
                return False
    return True


@subroutine
def _flag_overflows(batch: Batch) -> None:
    """Make the loss NaN for each row whose query's gradient is not finite."""
    width = batch.by_query.shape[1]
    for row in range(len(batch.losses)):
        zero_or_nan = full(batch.by_query, 0, LANES)
        for column in range(0, width, LANES):
            zero_or_nan += 0 * load_before(batch.by_query, (row, column), width, LANES)
        batch.losses[row] += total(zero_or_nan)


@inline
def _offset(items: Items, item: int) -> float:
    return real(items.bias[np.uint64(item)]) - items.log_q[np.uint64(item)]


@inline
def _fetch_offset(items: Items, item: int) -> None:
    prefetch(items.bias, item, 1)
    prefetch(items.log_q, item, 1)


@inline
def _fetch(items: Items, item: int) -> None:
    fetch_row(items.table, item, items.width)
    _fetch_offset(items, item)


@inline
def _score(items: Items, item: int, queries: Array, row: int) -> float:
    return dot(queries, row, items.table, item, items.width) + _offset(items, item)


@kernel
def own_negatives(options: NceOptions, items: Items, negatives: Array, batch: Batch) -> None:
    """Take the loss with a row of ``negatives`` for each row. ``by_score`` is padded."""
    count, table, width, last = options.n_negatives, items.table, items.width, len(negatives) - 1
    for row in range(len(negatives)):
        positive, own, scores = batch.positives[row], negatives[row], batch.by_score[row]
        later = negatives[min(row + 1, last)]
        _fetch(items, batch.positives[min(row + 1, last)])
        dots(table, own, batch.queries[row, :width], scores)
        for k in range(count):
            _fetch_offset(items, later[k])
            hit = options.mask_hits and own[k] == positive
            scores[k] = -math.inf if hit else scores[k] + _offset(items, own[k])
        score = _score(items, positive, batch.queries, row)
        batch.losses[row] = link_row(options, scores, score, batch.weights[row])
        weighted_sum(table, own, scores, later, batch.by_query[row, :width])
        add_row(scores[count], table, positive, batch.by_query, row, width)
    _flag_overflows(batch)


@subroutine
def _clear(matrix: Array) -> None:
    for row in range(len(matrix)):
        for column in range(0, matrix.shape[1], LANES):
            store(matrix, (row, column), full(matrix, 0, LANES))


@subroutine
def _tile_scores(
    options: NceOptions, items: Items, negatives: Array, positives: Array, work: Shared
) -> None:
    size = len(positives)
    transpose(work.queries[:size], size, items.width, work.columns)
    for k in range(len(negatives)):
        offset = _offset(items, negatives[k])
        store(work.scores, (k, 0), full(work.scores, offset, PANEL))
        for lane in range(0, size * options.mask_hits, LANES):
            differs = load_before(positives, lane, size, LANES) != negatives[k]
            store(
                work.scores, (k, lane), where(differs, full(work.scores, offset, LANES), -math.inf)
            )
    add_dense_product(work.items, work.columns[: items.width], work.scores, size)


@kernel
def shared_negatives(
    options: NceOptions, items: Items, negatives: Array, batch: Batch, work: Shared
) -> None:
    """Take the loss with one vector of ``negatives``, by three matrix products on each tile.

    Lanes are rows, so the link needs no sum across lanes and no negative is transposed.
    """
    table, width, scores = items.table, items.width, work.scores
    lanes, flat = scratch(scores.dtype, 3, PANEL), scores.reshape(-1)
    for k in range(len(negatives)):
        _fetch(items, negatives[min(k + _AHEAD, len(negatives) - 1)])
        copy_row(table, negatives[k], work.items, k, width)
        work.by_bias[k] = 0
    _clear(work.by_item)
    for top in range(0, len(batch.positives), PANEL):
        positives = batch.positives[top : top + PANEL]
        size, weights = len(positives), batch.weights[top:]
        _clear(lanes)  # the positives' scores, their slopes, and the losses
        for row in range(size):
            _fetch(items, positives[min(row + _AHEAD, size - 1)])
            copy_row(batch.queries, top + row, work.queries, row, width)
            lanes[0, row] = _score(items, positives[row], batch.queries, top + row)
        _tile_scores(options, items, negatives, positives, work)
        for lane in range(0, size, LANES):
            positive, weight = (
                load(lanes, (0, lane), LANES),
                load_before(weights, lane, size, LANES),
            )
            places = range(lane, len(flat), PANEL)
            loss, slope = link_lanes(options, flat, places, positive, weight, False)
            store(lanes, (1, lane), slope)
            store(lanes, (2, lane), loss)
        for k in range(len(negatives)):
            work.by_bias[k] += total(load_before(scores, (k, 0), size, PANEL))
        add_dense_product(scores, work.queries[:size], work.by_item, width)
        _clear(work.columns)
        add_dense_product(work.items.T, scores, work.columns[:width], size)
        transpose(work.columns, width, size, work.queries)
        for row in range(size):
            slope, at = lanes[1, row], top + row
            batch.losses[at], batch.by_score[at, ZERO] = lanes[2, row], slope
            for column in range(0, width, LANES):
                term = slope * real(load_before(table, (positives[row], column), width, LANES))
                sums = term + load(work.queries, (row, column), LANES)
                store_before(batch.by_query, (at, column), width, sums)


@subroutine
def _unpad(source: Array, width: int, target: Array) -> None:
    for row in range(len(source)):
        for column in range(0, width, LANES):
            store_before(target, (row, column), width, load(source, (row, column), LANES))


@kernel
def _shared_gradient(
    options: NceOptions, items: Items, negatives: Array, batch: Batch, memory: Array, out: Array
) -> None:
    work = _carve_shared(memory, len(negatives), items.width)
    shared_negatives(options, items, negatives, batch, work)
    _flag_overflows(batch)
    _unpad(work.by_item, items.width, out)
    for k in range(len(negatives)):
        out[k, items.width] = work.by_bias[k]


def shared_gradient(options: NceOptions, items: Items, negatives: Array, batch: Batch) -> Array:
    """Take the loss with one vector of ``negatives``, and return `Factors.by_shared`."""
    count, width, dtype = len(negatives), items.width, batch.queries.dtype
    out = np.empty((count, width + 1), dtype)
    _shared_gradient(options, items, negatives, batch, _shared_memory(count, width, dtype), out)
    return out


@kernel
def _in_batch(
    ranking: bool,
    towers: tuple[Array, Array, Array],
    shares: Array,
    rows: tuple[int, int],
    work: tuple[Array, Array, Array],
    out: tuple[Array, Array, Array],
) -> None:
    queries, table, log_q = towers
    memory, vectors, ids = work
    losses, by_query, by_item = out
    count, width = table.shape
    start, stop = rows
    bias, weights, by_score = vectors[0], vectors[1, start:stop], vectors[2, start:stop]
    # The binary link subtracts log K, with a K that counts the masked positive.
    shift = 0.0 if ranking else -math.log1p(-1 / count)
    for k in range(count):
        ids[k], bias[k] = k, shift
    for row in range(stop - start):
        weights[row] = shares[start + row]
    batch = Batch(
        queries[start:stop],
        ids[start:stop],
        weights,
        losses[start:stop],
        by_query[start:stop],
        by_score.reshape(-1, 1),
    )
    shared = _carve_shared(memory, count, width)
    items = Items(table, bias, log_q, width)
    shared_negatives(NceOptions(ranking, ZERO == 0, count), items, ids, batch, shared)
    _flag_overflows(batch)
    for row in range(stop - start):
        add_row(by_score[row], batch.queries, row, shared.by_item, start + row, width)
    _unpad(shared.by_item, width, by_item)


def in_batch(
    ranking: bool,
    towers: tuple[Array, Array, Array],
    shares: Array,
    index: slice,
    losses: Array,
    by_query: Array,
) -> Array:
    """Write some rows' losses and gradients, and return their part of the gradient by the items.

    ``towers`` are the queries, at least as many items, and the items' log q. Row i's positive is
    item i, and its negatives are all the others. Only one tile of scores exists at a time.
    """
    count, width = towers[1].shape
    dtype = by_query.dtype
    memory = _shared_memory(count, width, dtype)
    work = memory, np.empty((3, count), dtype), np.empty(count, np.int64)
    out = losses, by_query, np.empty((count, width), dtype)
    _in_batch(ranking, towers, shares, (index.start, index.stop), work, out)
    return out[2]


@kernel
def _weighted_total(losses: Array, shares: Array) -> float:
    sums = full(shares, 0, LANES)
    for start in range(0, len(losses), LANES):
        some = load_before(losses, start, len(losses), LANES)
        sums += some * load_before(shares, start, len(shares), LANES)
    return total(sums)


def weighted_total(losses: Array, shares: Array) -> float:
    """Return the inner product of losses and their float64 shares, with no warning for a NaN."""
    return _weighted_total(np.ascontiguousarray(losses, np.float64), shares)


@kernel
def given_scores(
    options: NceOptions,
    positive: Array,
    negative: tuple[Array, Array],
    weights: Array,
    line: Array,
    out: tuple[Array, Array, Array],
) -> None:
    """Write each row's loss and its derivatives by the positive's and the negatives' scores.

    ``positive`` is corrected already. ``negative`` is the scores and their log q, which may have
    one row for all, and which makes the loss NaN if it is not finite. ``line`` is padded scratch
    for K + 1 values.
    """
    (scores, log_q), (losses, by_positive, by_negative), count = negative, out, options.n_negatives
    for row in range(len(scores)):
        for k in range(0, count, LANES):
            noise = load_before(log_q, (min(row, len(log_q) - 1), k), count, LANES)
            store(line, k, load_before(scores, (row, k), count, LANES) - noise + 0 * noise)
        losses[row] = link_row(options, line, positive[row], weights[row])
        by_positive[row] = line[count]
        for k in range(0, count, LANES):
            store_before(by_negative, (row, k), count, load(line, k, LANES))
