"""Many Adagrad steps of a log-bilinear model in one call.

One table holds a row for each item, each context id and each context column. A row ends with a
cache line of its own scalars. A step has two phases:

- by *group* of the batch's rows: build the queries, draw negatives, take the loss, and list the
  gradient's entries, as in `grouping`;
- by *owner* of table rows: sort its entries, and move each of its rows once.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import ZERO, inline, kernel, subroutine
from ..layout import Array, padded, zeros
from ..maths.simd import LANES, PANEL, add_to, full, load, store, total
from ..team import claim, finish, wait
from .alias import draw_items
from .gather import fetch_row
from .grouping import (
    AHEAD,
    Packing,
    Terms,
    entry,
    list_entries,
    list_rows,
    packing,
    sort_entries,
    sum_run,
    unpack,
)
from .links import NceOptions
from .sampled import Batch, Items, Shared, own_negatives, shared_negatives

# A row's scalars: its bias and log q, the two sums of squared gradients, and one entry's penalty.
BIAS, LOG_Q, SQUARES, BIAS_SQUARES, DECAY = range(-LANES, 5 - LANES)
OWN, SHARED, ALL = range(3)  # whose negatives are drawn; ALL is every item, with none drawn
_AHEAD = 4


class Pairs(NamedTuple):
    """The data, as rows of the table."""

    contexts: Array  # -1 for padding
    targets: Array


class Visit(NamedTuple):
    """The rows to step through."""

    order: Array
    weights: Array  # in that order, as are the losses
    losses: Array


class Plan(NamedTuple):
    """The settings of one call."""

    options: NceOptions
    sharing: int
    noise: Array  # an alias table
    batch_size: int
    rate: float  # zero only measures the loss
    key: int
    first_step: int  # the steps that earlier calls took with this key


class Shape(NamedTuple):
    """How a step is cut up."""

    n_groups: int
    height: int  # rows in a group
    n_owners: int
    n_columns: int
    n_negatives: int
    own: bool  # whether each row has its own negatives


class Groups(NamedTuple):
    """The first phase's scratch. Each array has one slice a group."""

    positives: Array
    negatives: Array  # one row if shared
    by_query: Array
    entries: Array
    counts: Array  # of entries
    tiles: tuple[Array, Array, Array, Array]  # the last four fields of `Shared`


class Owners(NamedTuple):
    """The second phase's scratch. Each array has one slice an owner."""

    entries: Array
    spare: Array
    sources: Array
    amounts: Array
    gradient: Array


class State(NamedTuple):
    """What the steps change, and their scratch.

    The sources are every query, then for each group the gradients by its shared negatives, by the
    context columns' weights, and by each context cell.
    """

    table: Array
    terms: Terms
    fields: Packing
    groups: Groups
    owners: Owners


def new_state(table: Array, shape: Shape) -> State:
    """Return the state around a table."""
    (n_groups, height, n_owners, n_columns, count, own), width = shape, table.shape[1] - LANES
    n_own, n_shared = (count, 0) if own else (0, count)
    n_others, n_rows = n_shared + n_columns * (height + 1), n_groups * height
    n_entries = height * (n_own + 1) + n_others

    def matrices(rows: int, columns: int) -> Array:
        matrix = zeros(n_groups * rows, columns, np.float32)
        return matrix.reshape(n_groups, rows, matrix.shape[1])

    def lists(dtype: type) -> Array:
        return np.empty((n_owners, n_groups * n_entries + AHEAD), dtype)

    sources = zeros(n_rows + n_groups * n_others, width, np.float32)
    by_score = zeros(n_rows, n_own + 1, np.float32, LANES if n_own else 1)
    tiles = (n_shared, width), (n_shared, PANEL), (PANEL, width), (padded(width), PANEL)
    a, b, c, d = (matrices(*shape) for shape in tiles)
    groups = Groups(
        positives=np.empty((n_groups, height), np.int64),
        negatives=np.tile(np.arange(count), (n_groups, height if n_own else 1, 1)),
        by_query=matrices(height, width),
        entries=np.empty((n_groups, n_entries), np.int64),
        counts=np.empty(n_groups, np.int64),
        tiles=(a, b, c, d),
    )
    gradient = zeros(n_owners, width, np.float32)
    owners = Owners(lists(np.int64), lists(np.int64), lists(np.int64), lists(np.float32), gradient)
    terms = Terms(sources, (np.arange(len(sources)) < n_rows).astype(np.float32), by_score)
    fields = packing(len(table), len(sources), n_own + 1)
    return State(table, terms, fields, groups, owners)


@kernel
def build_queries(table: Array, contexts: Array, order: Array, out: Array) -> None:
    """Write the queries of the rows in ``order``. The table's last rows weight the columns."""
    width, n_columns = table.shape[1] - LANES, contexts.shape[1]
    for row in range(len(order)):
        ids = contexts[order[row]]
        fetch_row(contexts, order[min(row + 2 * _AHEAD, len(order) - 1)], n_columns)
        for later in contexts[order[min(row + _AHEAD, len(order) - 1)]]:
            fetch_row(table, max(later, 0), width)
        for j in range(0, width, LANES):
            sums = full(table, 0, LANES)
            for column in range(n_columns):
                if ids[column] >= 0:
                    weights = load(table, (len(table) - n_columns + column, j), LANES)
                    sums += weights * load(table, (ids[column], j), LANES)
            store(out, (row, j), sums)


@subroutine
def _through_queries(state: State, contexts: Array, order: Array, group: int, source: int) -> None:
    """List the gradients by the columns' weights and by the context ids, from a source on."""
    table, sources, fields, groups = state.table, state.terms.sources, state.fields, state.groups
    width, n_columns = table.shape[1] - LANES, contexts.shape[1]
    entries, count, cell = groups.entries[group], groups.counts[group], source + n_columns
    for column in range(n_columns):
        weights = len(table) - n_columns + column
        entries[count], count = entry(fields, weights, source + column, 0), count + 1
        for j in range(0, width, LANES):
            store(sources, (source + column, j), full(table, 0, LANES))
        for row in range(len(order)):
            context = contexts[order[row], column] + ZERO  # in 64 bits, for packing
            if context < 0:
                continue
            for j in range(0, width, LANES):
                slope = load(groups.by_query, (group, row, j), LANES)
                add_to(sources, (source + column, j), slope * load(table, (context, j), LANES))
                store(sources, (cell, j), slope * load(table, (weights, j), LANES))
            entries[count], count, cell = entry(fields, context, cell, 0), count + 1, cell + 1
    groups.counts[group] = count


@subroutine
def _group(state: State, plan: Plan, pairs: Pairs, visit: Visit, step: int, group: int) -> None:
    table, (sources, source_biases, by_score), groups = state.table, state.terms, state.groups
    (order, weights, losses), (n_groups, height) = visit, groups.positives.shape
    size, top, count = len(order), group * height, plan.options.n_negatives
    source = len(by_score) + group * ((len(sources) - len(by_score)) // n_groups)
    items = Items(table, table[:, BIAS], table[:, LOG_Q], table.shape[1] - LANES)
    positives = groups.positives[group, :size]
    negatives, entries = groups.negatives[group][:size], groups.entries[group]
    for row in range(size):
        positives[row] = pairs.targets[order[row]]
    build_queries(table, pairs.contexts, order, sources[top:])
    if plan.sharing != ALL:
        draw_items(plan.noise, plan.key, step, group, negatives.reshape(-1))
    batch = Batch(sources[top:], positives, weights, losses, groups.by_query[group], by_score[top:])
    if plan.sharing == OWN:
        own_negatives(plan.options, items, negatives, batch)
        listed, column = list_entries(state.fields, negatives, top, ZERO, entries), count
    else:
        a, b, c, d = groups.tiles
        by_item, by_bias = sources[source : source + count], source_biases[source:]
        work = Shared(by_item, by_bias, a[group], b[group], c[group], d[group])
        shared_negatives(plan.options, items, negatives[0], batch, work)
        listed = list_entries(state.fields, negatives.reshape(-1, 1), source, ZERO, entries)
        source, column = source + count, ZERO
    listed += list_entries(state.fields, positives.reshape(-1, 1), top, column, entries[listed:])
    groups.counts[group] = listed
    _through_queries(state, pairs.contexts, order, group, source)


@inline
def _move(line: Array, gradient: Array, by_bias: float, n_entries: int, rate: float) -> None:
    """Take an Adagrad step with one scale for a whole embedding, and one for its bias."""
    decay, squares = n_entries * line[DECAY], full(line, 0, LANES)
    for j in range(0, len(gradient), LANES):
        slope = load(gradient, j, LANES) + decay * load(line, j, LANES)
        store(gradient, j, slope)
        squares += slope * slope
    line[SQUARES] += total(squares)
    line[BIAS_SQUARES] += by_bias * by_bias
    size = -rate / math.sqrt(line[SQUARES])
    for j in range(0, len(gradient), LANES):
        add_to(line, j, size * load(gradient, j, LANES))
    line[BIAS] -= rate * by_bias / math.sqrt(line[BIAS_SQUARES])


@subroutine
def _owner(state: State, plan: Plan, n_groups: int, owner: int) -> None:
    table, groups, owners, fields = state.table, state.groups, state.owners, state.fields
    entries, spare, count = owners.entries[owner], owners.spare[owner], 0
    for group in range(n_groups):
        for packed in groups.entries[group, : groups.counts[group]]:
            share = (packed >> fields.row) * 0x9E37 & 0xFFFF  # a hash, since ids follow frequency
            entries[np.uint64(count)] = packed
            count += share * len(owners.entries) >> 16 == owner
    if sort_entries(fields, entries[:count], spare[:count]):
        entries, spare = spare, entries
    lists = entries[:count], owners.sources[owner], owners.amounts[owner]
    unpack(fields, state.terms, lists[0], lists[1], lists[2])
    rows, start = spare[: list_rows(fields, lists[0], spare)], 0
    gradient = owners.gradient[owner, : table.shape[1] - LANES]
    for k in range(len(rows)):
        fetch_row(table, rows[min(k + _AHEAD, len(rows) - 1)], table.shape[1])
        stop, by_bias = sum_run(fields, state.terms, lists, start, gradient)
        _move(table[rows[k]], gradient, by_bias, stop - start, plan.rate)
        start = stop


@kernel
def bilinear_steps(
    state: State, plan: Plan, pairs: Pairs, visit: Visit, board: Array, home: int
) -> None:
    """Take a step for each batch of some rows, and write each row's loss from before its step.

    Threads share ``board``, and ``home`` is one of the owners.
    """
    (order, weights, losses), height = visit, state.groups.positives.shape[1]
    n_owners, done = len(state.owners.entries), 0
    for step in range(-(-len(order) // plan.batch_size)):
        start, stop = step * plan.batch_size, min((step + 1) * plan.batch_size, len(order))
        n_groups = -(-(stop - start) // height)
        for offset in range(n_groups):
            group = (home * n_groups // n_owners + offset) % n_groups
            if claim(board, 2 * step + 1, group):
                top, bottom = start + group * height, min(start + (group + 1) * height, stop)
                part = Visit(order[top:bottom], weights[top:bottom], losses[top:bottom])
                _group(state, plan, pairs, part, plan.first_step + step, group)
                finish(board)
        done += n_groups
        wait(board, done)
        if plan.rate:
            for offset in range(n_owners):
                if claim(board, 2 * step + 2, (home + offset) % n_owners):
                    _owner(state, plan, n_groups, (home + offset) % n_owners)
                    finish(board)
            done += n_owners
            wait(board, done)


@kernel
def blend(table: Array, share: float, average: Array) -> None:
    """Move ``average`` a share of the way to ``table``."""
    for row in range(len(table)):
        for j in range(0, table.shape[1], LANES):
            gap = load(table, (row, j), LANES) - load(average, (row, j), LANES)
            add_to(average, (row, j), share * gap)
