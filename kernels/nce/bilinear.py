"""Many Adagrad steps of a log-bilinear model in one call.

One table holds a row for each item, each context id and each context column. With shared
negatives, a step has two phases:

- by *group* of the batch's rows: build the queries, draw negatives, take the loss, and list the
  gradient's entries, as in `grouping`;
- by *owner* of table rows: sort its entries, and move each of its rows once.

If each row has its own negatives, the loss and the items' steps are more phases, from `by_item`.
"""

from typing import NamedTuple

import numpy as np

from ..jit import ZERO, inline, kernel, subroutine
from ..layout import Array, padded, zeros
from ..maths.simd import LANES, PANEL, add_to, full, load, store
from ..team import claim, finish, wait
from .adagrad import BIAS, LOG_Q, move, part_of
from .alias import draw_items
from .by_item import Parts, move_part, new_parts, score_part, take_query_gradients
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
from .sampled import Batch, Items, Shared, shared_negatives

OWN, SHARED, ALL = range(3)  # whose negatives are drawn; ALL is every item, with none drawn
_AHEAD = 4

Tiles = tuple[Array, Array, Array, Array]  # These are the last four fields of `Shared`.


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
    n_parts: int  # of the items, if each row has its own negatives, and otherwise 0


class Groups(NamedTuple):
    """The first phase's scratch. Each array has one slice a group."""

    positives: Array
    negatives: Array  # one row if shared
    entries: Array
    counts: Array  # of entries
    tiles: Tiles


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
    context columns' weights, and by its queries. A context's entry refers to one of the last, and
    has its column's number plus one.
    """

    table: Array
    terms: Terms
    fields: Packing
    groups: Groups
    owners: Owners
    parts: Parts
    columns: Array  # their weights from before the step


def new_state(table: Array, shape: Shape) -> State:
    """Return the state around a table."""
    (n_groups, height, n_owners, n_columns, count, n_parts), width = shape, table.shape[1] - LANES
    n_own, n_shared = (count, 0) if n_parts else (0, count)
    n_others, n_rows = n_shared + n_columns + height, n_groups * height
    n_entries = n_others + n_columns * height

    def matrices(rows: int, columns: int) -> Array:
        matrix = zeros(n_groups * rows, columns, np.float32)
        return matrix.reshape(n_groups, rows, matrix.shape[1])

    def lists(dtype: type) -> Array:
        return np.empty((n_owners, n_groups * n_entries + AHEAD), dtype)

    sources = zeros(n_rows + n_groups * n_others, width, np.float32)
    by_score = zeros(n_rows, 1, np.float32, 1)
    tiles = (n_shared, width), (n_shared, PANEL), (PANEL, width), (padded(width), PANEL)
    a, b, c, d = (matrices(*shape) for shape in tiles)
    groups = Groups(
        positives=np.empty((n_groups, height), np.int64),
        negatives=np.tile(np.arange(count), (n_groups, height if n_own else 1, 1)),
        entries=np.empty((n_groups, n_entries), np.int64),
        counts=np.empty(n_groups, np.int64),
        tiles=(a, b, c, d),
    )
    gradient = zeros(n_owners, width, np.float32)
    owners = Owners(lists(np.int64), lists(np.int64), lists(np.int64), lists(np.float32), gradient)
    terms = Terms(sources, (np.arange(len(sources)) < n_rows).astype(np.float32), by_score)
    parts = new_parts(table, n_rows, n_own, n_parts)
    fields = packing(len(table), len(sources), n_columns + 1)
    return State(table, terms, fields, groups, owners, parts, zeros(n_columns, width, np.float32))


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
    """List the context ids, and the gradient by the columns' weights, which is at a source."""
    table, sources, fields, groups = state.table, state.terms.sources, state.fields, state.groups
    width, n_columns = table.shape[1] - LANES, contexts.shape[1]
    entries, count = groups.entries[group], groups.counts[group]
    for column in range(n_columns):
        weights = len(table) - n_columns + column
        entries[count], count = entry(fields, weights, source + column, 0), count + 1
        for j in range(0, width, LANES):
            store(sources, (source + column, j), full(table, 0, LANES))
            if group == 0:
                store(state.columns, (column, j), load(table, (weights, j), LANES))
    for row in range(len(order)):
        slopes = source + n_columns + row
        for column in range(n_columns):
            context = contexts[order[row], column] + ZERO  # in 64 bits, for packing
            if context >= 0:
                entries[count], count = entry(fields, context, slopes, column + 1), count + 1
                for j in range(0, width, LANES):
                    term = load(sources, (slopes, j), LANES) * load(table, (context, j), LANES)
                    add_to(sources, (source + column, j), term)
    groups.counts[group] = count


@inline
def _sum_context(state: State, lists: tuple[Array, Array, Array], start: int, out: Array) -> int:
    """Do `sum_run` for a context id."""
    (entries, sources, _), fields, stop = lists, state.fields, start
    while stop < len(entries) and entries[stop] >> fields.row == entries[start] >> fields.row:
        fetch_row(state.terms.sources, sources[stop + _AHEAD], state.table.shape[1] - LANES)
        stop += 1
    for j in range(0, len(out), PANEL):
        sums = full(out, 0, PANEL)
        for k in range(np.uint64(start), np.uint64(stop)):
            weights = load(state.columns, ((entries[k] & (1 << fields.source) - 1) - 1, j), PANEL)
            sums += weights * load(state.terms.sources, (sources[k], j), PANEL)
        store(out, j, sums)
    return stop


@inline
def _first_source(state: State, group: int) -> int:
    """Return where a group's sources start, after all the queries."""
    n_rows, n_groups = len(state.terms.multiples), len(state.groups.counts)
    return n_rows + group * ((len(state.terms.sources) - n_rows) // n_groups)


@subroutine
def _start_group(
    state: State, plan: Plan, pairs: Pairs, order: Array, step: int, group: int
) -> None:
    """Build a group's queries, and draw its negatives."""
    groups, top = state.groups, group * state.groups.positives.shape[1]
    for row in range(len(order)):
        groups.positives[group, row] = pairs.targets[order[row]]
    build_queries(state.table, pairs.contexts, order, state.terms.sources[top:])
    if plan.sharing != ALL:
        negatives = groups.negatives[group][: len(order)]
        draw_items(plan.noise, plan.key, step, group, negatives.reshape(-1))


@subroutine
def _share_negatives(
    state: State, tiles: Tiles, plan: Plan, contexts: Array, visit: Visit, group: int
) -> None:
    """Take a group's loss, and list its entries."""
    table, (sources, source_biases, by_score), groups = state.table, state.terms, state.groups
    (order, weights, losses), source = visit, _first_source(state, group)
    size, top, count = len(order), group * groups.positives.shape[1], plan.options.n_negatives
    positives = groups.positives[group, :size]
    negatives, entries = groups.negatives[group][:size], groups.entries[group]
    items = Items(table, table[:, BIAS], table[:, LOG_Q], table.shape[1] - LANES)
    a, b, c, d = tiles
    by_query = sources[source + count + len(state.columns) :]
    batch = Batch(sources[top:], positives, weights, losses, by_query, by_score[top:])
    by_item, by_bias = sources[source : source + count], source_biases[source:]
    work = Shared(by_item, by_bias, a[group], b[group], c[group], d[group])
    shared_negatives(plan.options, items, negatives[0], batch, work)
    listed = list_entries(state.fields, negatives.reshape(-1, 1), source, ZERO, entries)
    listed += list_entries(state.fields, positives.reshape(-1, 1), top, ZERO, entries[listed:])
    groups.counts[group] = listed
    _through_queries(state, contexts, order, group, source + count)


@subroutine
def _end_group(state: State, contexts: Array, order: Array, group: int) -> None:
    """Pass the parts' gradients by a group's queries on to its contexts."""
    groups, source = state.groups, _first_source(state, group)
    top, groups.counts[group] = group * groups.positives.shape[1], 0
    by_query = state.terms.sources[source + len(state.columns) :]
    take_query_gradients(state.parts, top, by_query[: len(order)])
    _through_queries(state, contexts, order, group, source)


@subroutine
def _owner(state: State, plan: Plan, n_groups: int, owner: int) -> None:
    table, groups, owners, fields = state.table, state.groups, state.owners, state.fields
    entries, spare, count = owners.entries[owner], owners.spare[owner], 0
    for group in range(n_groups):
        for packed in groups.entries[group, : groups.counts[group]]:
            entries[np.uint64(count)] = packed
            count += part_of(packed >> fields.row, len(owners.entries)) == owner
    if sort_entries(fields, entries[:count], spare[:count]):
        entries, spare = spare, entries
    lists = entries[:count], owners.sources[owner], owners.amounts[owner]
    unpack(fields, state.terms, lists[0], lists[1], lists[2])
    rows, start = spare[: list_rows(fields, lists[0], spare)], 0
    gradient = owners.gradient[owner, : table.shape[1] - LANES]
    for k in range(len(rows)):
        fetch_row(table, rows[min(k + _AHEAD, len(rows) - 1)], table.shape[1])
        if entries[start] & (1 << fields.source) - 1:
            stop, by_bias = _sum_context(state, lists, start, owners.gradient[owner]), 0.0
        else:
            stop, by_bias = sum_run(fields, state.terms, lists, start, gradient)
        move(table[rows[k]], gradient, by_bias, stop - start, plan.rate)
        start = stop


@inline
def _some(visit: Visit, start: int, count: int) -> Visit:
    stop = start + count
    return Visit(visit.order[start:stop], visit.weights[start:stop], visit.losses[start:stop])


def bilinear_steps(
    state: State, plan: Plan, pairs: Pairs, visit: Visit, board: Array, home: int
) -> None:
    """Take a step for each batch of some rows, and write each row's loss from before its step.

    Threads share ``board``, and ``home`` is one of the owners.
    """
    if plan.sharing == OWN:
        _steps(state, None, state.parts, plan, pairs, visit, board, home)
    else:
        _steps(state, state.groups.tiles, None, plan, pairs, visit, board, home)


@kernel
def _steps(
    state: State,
    tiles: Tiles | None,
    parts: Parts | None,
    plan: Plan,
    pairs: Pairs,
    visit: Visit,
    board: Array,
    home: int,
) -> None:
    """Do `bilinear_steps`. Numba compiles no branch for the scratch that is None."""
    table, queries = state.table, state.terms.sources
    positives = state.groups.positives.reshape(-1)
    negatives = state.groups.negatives.reshape(-1, plan.options.n_negatives)
    height, n_owners, done = state.groups.positives.shape[1], len(state.owners.entries), 0
    for step in range(-(-len(visit.order) // plan.batch_size)):
        batch = _some(visit, step * plan.batch_size, plan.batch_size)
        n_groups, n_parts = -(-len(batch.order) // height), len(state.parts.rows)
        moving = int(plan.rate != 0)
        counts = n_groups, n_parts, n_parts, n_groups * moving * (n_parts > 0), n_owners * moving
        for phase, n_tasks in enumerate(counts):
            for offset in range(n_tasks):
                task = (home * n_tasks // n_owners + offset) % n_tasks
                if not claim(board, len(counts) * step + phase + 1, task):
                    continue
                group = _some(batch, task * height, height)
                if phase == 0:
                    _start_group(state, plan, pairs, group.order, plan.first_step + step, task)
                    if tiles is not None:
                        _share_negatives(state, tiles, plan, pairs.contexts, group, task)
                elif phase == 4:
                    _owner(state, plan, n_groups, task)
                elif parts is not None:
                    if phase == 1:
                        ids = queries, positives[: len(batch.order)], negatives
                        score_part(plan.options, table, ids, parts, task)
                    elif phase == 2:
                        rows = batch.weights, batch.losses
                        move_part(plan.options, table, queries, parts, task, rows, plan.rate)
                    else:
                        _end_group(state, pairs.contexts, group.order, task)
                finish(board)
            done += n_tasks
            wait(board, done)


@kernel
def blend(table: Array, share: float, average: Array) -> None:
    """Move ``average`` a share of the way to ``table``."""
    for row in range(len(table)):
        for j in range(0, table.shape[1], LANES):
            gap = load(table, (row, j), LANES) - load(average, (row, j), LANES)
            add_to(average, (row, j), share * gap)
