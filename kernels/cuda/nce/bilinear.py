"""Many Adagrad steps of a log-bilinear model, on the CPU's table and with its draws."""

import math
from typing import NamedTuple

import numpy as np

from ...layout import Array
from ...maths.simd import LANES
from ...nce.bilinear import (
    ALL,
    BIAS,
    BIAS_SQUARES,
    DECAY,
    LOG_Q,
    OWN,
    SQUARES,
    Pairs,
    Plan,
    Shape,
    Visit,
)
from ...nce.grouping import Terms, packing
from ...nce.sampled import Batch, Items
from ..arrays import xp
from ..maths.functions import ZERO
from ..runtime import WARP, cuda, kernel, on_threads, on_warps, warp_sum
from .alias import draw_streams
from .grouping import list_entries, list_rows, sort_entries, sum_runs
from .sampled import grouped_negatives, own_negatives


class State(NamedTuple):
    """What the steps change. Scratch comes from CuPy's pool at each step."""

    table: Array
    shape: Shape


def new_state(table: Array, shape: Shape) -> State:
    """Return the state around a table."""
    return State(table, shape)


@kernel
def _build_queries(table: Array, contexts: Array, order: Array, out: Array) -> None:
    width, n_columns = table.shape[1] - LANES, contexts.shape[1]
    for cell in range(cuda.grid(1), len(order) * width, cuda.gridsize(1)):
        row, j, sums = cell // width, cell % width, ZERO
        for column in range(n_columns):
            context = contexts[order[row], column]
            if context >= 0:
                sums += table[len(table) - n_columns + column, j] * table[context, j]
        out[row, j] = sums


def build_queries(table: Array, contexts: Array, order: Array, out: Array) -> None:
    """Write the queries of the rows in ``order``. The table's last rows weight the columns."""
    on_threads(_build_queries, len(order) * (table.shape[1] - LANES), table, contexts, order, out)


@kernel
def _move(
    table: Array, rows: Array, counts: Array, gradients: Array, by_bias: Array, rate: float
) -> None:
    """Give a warp one row's Adagrad step."""
    lane, end = cuda.grid(1) % WARP, table.shape[1]
    for run in range(cuda.grid(1) // WARP, len(rows), cuda.gridsize(1) // WARP):
        row, squares = rows[run], ZERO
        decay, before = counts[run] * table[row, end + DECAY], table[row, end + SQUARES]
        for j in range(lane, end - LANES, WARP):
            gradients[run, j] += decay * table[row, j]
            squares += gradients[run, j] * gradients[run, j]
        squares = warp_sum(squares + (before if lane == 0 else ZERO))
        for j in range(lane, end - LANES, WARP):
            table[row, j] -= rate / math.sqrt(squares) * gradients[run, j]
        if lane == 0:
            bias_squares = table[row, end + BIAS_SQUARES] + by_bias[run] * by_bias[run]
            table[row, end + SQUARES], table[row, end + BIAS_SQUARES] = squares, bias_squares
            table[row, end + BIAS] -= rate * by_bias[run] / math.sqrt(bias_squares)


Others = list[tuple[Array, Array, Array]]  # table rows, each with a gradient and a bias's gradient


def _loss(
    state: State, plan: Plan, pairs: Pairs, visit: Visit, step: int
) -> tuple[Batch, Array, Others]:
    """Take one batch's loss. Return it with its rows' candidates and its shared negatives."""
    table, height, count = state.table, state.shape.height, plan.options.n_negatives
    size, width, own = len(visit.order), table.shape[1] - LANES, plan.sharing == OWN
    n_groups, items = -(-size // height), Items(table, table[:, BIAS], table[:, LOG_Q], width)
    shapes = (width,), (), (), (), (width,), (count * own + 1,)
    dtypes = np.float32, np.int64, np.float32, np.float64, np.float32, np.float32
    # The last group is filled out with rows of no weight.
    whole = Batch(
        *(xp.zeros((n_groups * height, *x), t) for x, t in zip(shapes, dtypes, strict=True))
    )
    batch = Batch(*(each[:size] for each in whole))
    batch.positives[:], batch.weights[:] = pairs.targets[visit.order], visit.weights
    whole.positives[size:] = batch.positives[:1]
    build_queries(table, pairs.contexts, visit.order, batch.queries)
    negatives = xp.empty((n_groups, count * (height if own else 1)), np.int64)
    if plan.sharing == ALL:
        negatives[:] = xp.arange(count)
    else:
        draw_streams(plan.noise, plan.key, step, negatives)
    if own:
        negatives = negatives.reshape(-1, count)[:size]
        own_negatives(plan.options, items, negatives, batch)
        return batch, xp.concatenate([negatives, batch.positives[:, None]], axis=1), []
    by_item, by_bias = grouped_negatives(plan.options, items, negatives, whole)
    shared = negatives.reshape(-1), by_item.reshape(-1, width), by_bias.reshape(-1)
    return batch, batch.positives[:, None], [shared]


def _through_queries(table: Array, contexts: Array, by_query: Array) -> Others:
    """Return the gradients by the columns' weights and the context ids, padding included."""
    (size, n_columns), width = contexts.shape, by_query.shape[1]
    slopes, columns = by_query[:, None] * (contexts >= 0)[:, :, None], len(table) - n_columns
    by_column = (slopes * table[:, :width][xp.maximum(contexts, 0)]).sum(axis=0)
    ids = xp.where(contexts >= 0, contexts, len(table)).reshape(-1)  # padding sorts last
    by_cell = (slopes * table[columns:, :width]).reshape(-1, width)
    zeros = xp.zeros(size * n_columns, np.float32)
    return [(xp.arange(columns, len(table)), by_column, zeros[:n_columns]), (ids, by_cell, zeros)]


def _update(table: Array, batch: Batch, candidates: Array, others: Others, rate: float) -> None:
    ids, sources, biases = zip(*others, strict=True)
    ones, rest = xp.ones(len(candidates), np.float32), xp.concatenate(ids).astype(np.int64)
    terms = Terms(
        xp.concatenate([batch.queries, *sources]), xp.concatenate([ones, *biases]), batch.by_score
    )
    fields = packing(len(table) + 1, len(terms.sources), candidates.shape[1])
    entries, spare = xp.empty((2, candidates.size + len(rest)), np.int64)
    listed = list_entries(fields, candidates, 0, 0, entries)
    list_entries(fields, rest[:, None], len(candidates), 0, entries[listed:])
    sort_entries(fields, entries, spare)
    rows = spare[: list_rows(fields, entries, spare)]
    out = xp.empty((len(rows), batch.queries.shape[1]), np.float32), xp.empty(len(rows), np.float32)
    sum_runs(fields, terms, entries, (rows, xp.arange(len(rows))), out)
    rows = rows[rows < len(table)]
    counts = xp.searchsorted(entries, rows + 1 << fields.row) - xp.searchsorted(
        entries, rows << fields.row
    )
    on_warps(_move, len(rows), table, rows, counts.astype(np.float32), *out, np.float32(rate))


def bilinear_steps(
    state: State, plan: Plan, pairs: Pairs, visit: Visit, board: Array, home: int
) -> None:
    """Take a step for each batch of some rows, and write each row's loss from before its step."""
    for step, start in enumerate(range(0, len(visit.order), plan.batch_size), plan.first_step):
        part = Visit(*(each[start : start + plan.batch_size] for each in visit))
        batch, candidates, others = _loss(state, plan, pairs, part, step)
        part.losses[:] = batch.losses
        if plan.rate:
            others += _through_queries(state.table, pairs.contexts[part.order], batch.by_query)
            _update(state.table, batch, candidates, others, plan.rate)


def blend(table: Array, share: float, average: Array) -> None:
    """Move ``average`` a share of the way to ``table``."""
    average += share * (table - average)
