"""Ranking and binary NCE on the scores ``queries[n] @ table[id] + bias[id] - log_q[id]``."""

import math

from ...layout import Array
from ...nce.links import NceOptions
from ...nce.sampled import Batch, Items, Shared
from ..arrays import xp
from ..maths.functions import ZERO
from ..runtime import WARP, cuda, device_function, kernel, on_warps, warp_sum
from .links import link_rows

_AT_ONCE = 4  # independent reads that a thread has in flight


@device_function
def _candidate(negatives: Array, positives: Array, row: int, k: int) -> int:
    return negatives[row, k] if k < negatives.shape[1] else positives[row]


@kernel
def _dots(
    table: Array, width: int, negatives: Array, positives: Array, queries: Array, out: Array
) -> None:
    """Give a warp a few of one row's candidates, with its lanes along their embeddings."""
    ids = cuda.local.array(_AT_ONCE, negatives.dtype)
    sums = cuda.local.array(_AT_ONCE, table.dtype)
    lane, per_row = cuda.grid(1) % WARP, negatives.shape[1] // _AT_ONCE + 1
    for task in range(cuda.grid(1) // WARP, len(negatives) * per_row, cuda.gridsize(1) // WARP):
        row, start = task // per_row, task % per_row * _AT_ONCE
        for k in range(_AT_ONCE):
            ids[k], sums[k] = _candidate(negatives, positives, row, start + k), ZERO
        for j in range(lane, width, WARP):
            for k in range(_AT_ONCE):
                sums[k] += queries[row, j] * table[ids[k], j]
        for k in range(_AT_ONCE):
            score = warp_sum(sums[k])
            if lane == k and start + k <= negatives.shape[1]:
                out[row, start + k] = score


@kernel
def _by_query(
    table: Array, width: int, negatives: Array, positives: Array, slopes: Array, out: Array
) -> None:
    """Give a warp one row, and a few columns for each lane."""
    sums = cuda.local.array(_AT_ONCE, table.dtype)
    lane, per_row = cuda.grid(1) % WARP, (width - 1) // (_AT_ONCE * WARP) + 1
    for task in range(cuda.grid(1) // WARP, len(negatives) * per_row, cuda.gridsize(1) // WARP):
        row, left = task // per_row, task % per_row * _AT_ONCE * WARP + lane
        for part in range(_AT_ONCE):
            sums[part] = ZERO
        for k in range(negatives.shape[1] + 1):
            item, slope = _candidate(negatives, positives, row, k), slopes[row, k]
            for part in range(_AT_ONCE):
                sums[part] += slope * table[item, min(left + part * WARP, width - 1)]
        for part in range(_AT_ONCE):
            if left + part * WARP < width:
                out[row, left + part * WARP] = sums[part]


def _offsets(items: Items, ids: Array) -> Array:
    if len(items.bias) < ids.size:
        return (items.bias - items.log_q).astype(items.bias.dtype)[ids]
    return (items.bias[ids] - items.log_q[ids]).astype(items.bias.dtype)


def own_negatives(options: NceOptions, items: Items, negatives: Array, batch: Batch) -> None:
    """Take the loss with a row of ``negatives`` for each row."""
    (n_rows, count), scores = negatives.shape, batch.by_score
    inputs = items.table, items.width, negatives, batch.positives
    on_warps(_dots, n_rows * (count // _AT_ONCE + 1), *inputs, batch.queries, scores)
    scores[:, :count] += _offsets(items, negatives)
    scores[:, count] += _offsets(items, batch.positives)
    if options.mask_hits:
        xp.copyto(scores[:, :count], -math.inf, where=negatives == batch.positives[:, None])
    link_rows(options, scores, batch.weights, batch.losses)
    n_tiles = -(-items.width // (_AT_ONCE * WARP))
    on_warps(_by_query, n_rows * n_tiles, *inputs, scores, batch.by_query)


def grouped_negatives(
    options: NceOptions, items: Items, negatives: Array, batch: Batch
) -> tuple[Array, Array]:
    """Take the loss of equal groups of rows, each of which shares one row of ``negatives``.

    Return the gradients by those negatives' embeddings and biases.
    """
    (n_groups, count), width = negatives.shape, items.width
    queries, table = batch.queries[:, :width], items.table[:, :width]
    grouped, chosen, drawn = (
        queries.reshape(n_groups, -1, width),
        table[batch.positives],
        table[negatives],
    )
    scores = xp.empty((len(queries), count + 1), table.dtype)
    shared = scores.reshape(n_groups, -1, count + 1)[:, :, :count]
    xp.add(grouped @ drawn.transpose(0, 2, 1), _offsets(items, negatives)[:, None], out=shared)
    scores[:, count] = (queries * chosen).sum(axis=1) + _offsets(items, batch.positives)
    if options.mask_hits:
        hits = negatives[:, None] == batch.positives.reshape(n_groups, -1, 1)
        xp.copyto(shared, -math.inf, where=hits)
    link_rows(options, scores, batch.weights, batch.losses)
    batch.by_score[:, 0] = scores[:, count]
    batch.by_query[:, :width] = (shared @ drawn).reshape(-1, width) + scores[:, count:] * chosen
    return shared.transpose(0, 2, 1) @ grouped, shared.sum(axis=1)


def shared_scratch(by_item: Array, by_bias: Array) -> Shared:
    """Return the places for the shared negatives' gradient. cuBLAS needs no tiles."""
    return Shared(by_item, by_bias, *[by_item[:0]] * 4)


def shared_negatives(
    options: NceOptions, items: Items, negatives: Array, batch: Batch, work: Shared
) -> None:
    """Take the loss with one vector of ``negatives``, by three matrix products."""
    by_item, by_bias = grouped_negatives(options, items, negatives[None], batch)
    work.by_item[:, : items.width], work.by_item[:, items.width :] = by_item[0], 0
    work.by_bias[:] = by_bias[0]


def given_scores(
    options: NceOptions,
    positive: Array,
    negative: tuple[Array, Array],
    weights: Array,
    line: Array,
    out: tuple[Array, Array, Array],
) -> None:
    """Write each row's loss and its derivatives by the positive's and the negatives' scores."""
    scores = xp.concatenate([negative[0] - negative[1], positive[:, None]], axis=1)
    link_rows(options, scores, weights, out[0])
    out[1][:], out[2][:] = scores[:, -1], scores[:, :-1]
