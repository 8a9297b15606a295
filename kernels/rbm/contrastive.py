"""Many CD or SML steps of an RBM in one call, centred as in `centring`.

The visible units are cut into parts by the model's size. A part owns its rows of the weights and an
additive share of the hidden biases, so its weights never leave the core that works on it: threads
exchange only each row's hidden fields and means. A step is made of three kinds of phase:

- *up*, by part: draw the part's visible units, and add up their share of the hidden fields;
- *across*, by hidden unit: sum those shares, and take the means and draws;
- *update*, by part: move the weights and biases.

A batch of m rows runs n chains, each of which counts as m / n rows, so a short batch stays
balanced. Scratch matrices hold m rows for the data, n for the chains, and one that brings mu into
the update's single product.
"""

from typing import NamedTuple

import numpy as np

from ..jit import ZERO, inline, kernel, subroutine
from ..layout import Array, zeros
from ..maths.functions import sigmoid
from ..maths.philox import uniforms
from ..maths.products import add_transposed_product, affine, bits_affine
from ..maths.simd import PANEL, add_to, full, load, store, total, where
from ..team import claim, finish, wait
from .centring import Offsets
from .layers import Layers, draw
from .sparse_rows import NO_ROWS, SparseRows, scatter


class State(NamedTuple):
    """What the steps change, and their scratch."""

    weights: Array
    visible_bias: Array
    hidden_biases: Array  # one share a part
    offsets: Offsets
    chains: Array  # hidden states
    visible: Array
    fields: Array  # each part's share of the hidden fields
    moves: Array  # +-rate * (hidden mean - lambda): the weights move by visible' @ moves
    live: Array  # 1 for a hidden unit, 0 for padding


class Plan(NamedTuple):
    """The settings of one call."""

    rates: Array  # one a batch, already divided by the batch size
    batch_size: int
    n_chains: int  # or 0, for one for each row of a batch
    n_hidden: int
    n_gibbs_steps: int
    persistent: bool
    l2: float  # the penalty that one row bears
    tracking: float  # how far lambda moves towards each data row's hidden means
    key: int
    first_step: int  # the steps that earlier calls took with this key


class Data(NamedTuple):
    """Rows that are read where they lie. Bytes stand for each dtype, so one compilation serves."""

    table: Array  # the bytes of a C-ordered uint8, float32 or float64 matrix
    itemsize: int
    order: Array  # the rows to visit
    sparse: SparseRows = NO_ROWS  # If there are any, they stand for the table. A GPU takes none.


class Task(NamedTuple):
    """One part of one phase."""

    part: int
    span: tuple[int, int]  # its units, starting at a whole panel
    size: int  # the batch's rows
    n_chains: int
    rows: tuple[int, int]  # the scratch rows that this sweep fills
    clock: int  # the sweep's place in the random stream
    rate: float


def new_state(
    layers: Layers, n_hidden: int, offsets: Offsets, chains: Array, batch_size: int, parts: int
) -> State:
    """Return the state around some layers. In several parts, it has its own hidden biases."""
    (weights, visible_bias, hidden_bias), rows = layers, batch_size + len(chains)
    dtype, shares = weights.dtype, hidden_bias[None]
    if parts > 1:
        shares = zeros(parts, n_hidden, dtype)
        shares[0] = hidden_bias
    live = zeros(1, n_hidden, dtype)[0]
    live[:n_hidden] = 1
    return State(
        weights=weights,
        visible_bias=visible_bias,
        hidden_biases=shares,
        offsets=offsets,
        chains=chains,
        visible=zeros(rows + 1, len(weights), dtype),
        fields=zeros(parts * rows, n_hidden, dtype).reshape(parts, rows, -1),
        moves=zeros(rows + 1, n_hidden, dtype),
        live=live,
    )


@inline
def _convert(source: Array, span: tuple[int, int], target: Array) -> None:
    for i in range(np.uint64(span[0]), np.uint64(span[1])):
        target[i] = source[i]


@subroutine
def _up(state: State, plan: Plan, batch: Data, task: Task) -> None:
    (first, last), (top, bottom), size = task.span, task.rows, task.size
    weights, visible = state.weights[first:last], state.visible
    for row in range(top, size):
        if len(batch.sparse.starts):
            scatter(batch.sparse, batch.order[row], task.span, visible[row])
            continue
        source = batch.table[batch.order[row]]
        if batch.itemsize == 1:
            _convert(source, task.span, visible[row])
        elif batch.itemsize == 4:
            _convert(source.view(np.float32), task.span, visible[row])
        else:
            _convert(source.view(np.float64), task.span, visible[row])
    if bottom > size:
        chains = visible[size:bottom]
        bits_affine(state.chains, plan.n_hidden, weights, state.visible_bias[first:], chains, first)
        draw(chains, task.span, plan.key, 2 * task.clock, ZERO)
    fields = state.fields[task.part][top:bottom]
    affine(visible[top:bottom], first, weights, state.hidden_biases[task.part], fields)


@subroutine
def _across(state: State, plan: Plan, task: Task, closing: bool) -> None:
    fields, moves, size = state.fields, state.moves, task.size
    (top, bottom), end, balance = task.rows, size + task.n_chains, size / task.n_chains
    for j in range(task.span[0], task.span[1], PANEL):
        offset, rates = load(state.offsets.hidden, j, PANEL), task.rate * load(state.live, j, PANEL)
        for row in range(top, bottom):
            field = load(fields, (0, row, j), PANEL)
            for part in range(1, len(fields)):
                field += load(fields, (part, row, j), PANEL)
            mean = sigmoid(field)
            store(moves, (row, j), rates * (mean - offset) * (1 if row < size else -balance))
            chain = row - (bottom - task.n_chains)  # the sweep's last n rows set the chains
            if chain >= 0:
                uniform = uniforms(plan.key, 2 * task.clock + 1, chain, j, fields)
                store(state.chains, (chain, j), where(uniform < mean, full(mean, 1, PANEL), 0))
        if closing:
            data = model = full(moves, 0, PANEL)
            for row in range(size):
                data += load(moves, (row, j), PANEL)
            for row in range(size, end):
                model += load(moves, (row, j), PANEL)
            store(moves, (end, j), -(data + model))
            store(state.offsets.hidden, j, offset + plan.tracking / task.rate * data)


@subroutine
def _decay(state: State, task: Task, amount: float) -> None:
    """Take the penalty's centred step."""
    weights, hidden_bias = state.weights, state.hidden_biases[task.part]
    for i in range(task.span[0], task.span[1]):
        shift = full(weights, 0, PANEL)
        for j in range(0, weights.shape[1], PANEL):
            move = -amount * load(weights, (i, j), PANEL)
            add_to(weights, (i, j), move)
            add_to(hidden_bias, j, -state.offsets.visible[i] * move)
            shift += move * load(state.offsets.hidden, j, PANEL)
        state.visible_bias[i] -= total(shift)


@subroutine
def _update(state: State, task: Task) -> None:
    (first, last), size, (mu, lam) = task.span, task.size, state.offsets
    visible, moves, hidden_bias = state.visible, state.moves, state.hidden_biases[task.part]
    end = size + task.n_chains
    for i in range(first, last, PANEL):
        store(visible, (end, i), load(mu, i, PANEL))
    for row in range(end + 1):  # S is a sum of outer products, so S lambda and S' mu are cheap
        along_mu = along_lambda = full(moves, 0, PANEL)
        for i in range(first, last, PANEL):
            along_mu += load(visible, (row, i), PANEL) * load(mu, i, PANEL)
        share = (task.part == 0 and row < end) - total(along_mu)  # one part takes dc
        for j in range(0, moves.shape[1], PANEL):
            move = load(moves, (row, j), PANEL)
            along_lambda += move * load(lam, j, PANEL)
            add_to(hidden_bias, j, share * move)
        sign = 1 if row < size else -size / task.n_chains if row < end else 0
        push = sign * task.rate - total(along_lambda)
        for i in range(first, last, PANEL):
            add_to(state.visible_bias, i, push * load(visible, (row, i), PANEL))
    for i in range(last, last + -last % PANEL):  # the other kernels need zero padding
        state.visible_bias[i] = 0
    add_transposed_product(visible[: end + 1], first, moves, state.weights[first:last])


@subroutine
def _span(units: int, part: int, parts: int) -> tuple[int, int]:
    panels = -(-units // PANEL)
    return panels * part // parts * PANEL, min(panels * (part + 1) // parts * PANEL, units)


@kernel
def contrastive_steps(state: State, plan: Plan, data: Data, board: Array, home: int) -> None:
    """Take a step for each batch of ``data``, with the other threads that share ``board``.

    CD starts its chains from the data in a sweep 0 of its own. SML's sweep 1 carries the data.
    """
    parts, last, phase = len(state.fields), plan.n_gibbs_steps, 0
    opening = 1 if plan.persistent else 0
    for step in range(len(plan.rates)):
        order = data.order[step * plan.batch_size : (step + 1) * plan.batch_size]
        batch = Data(data.table, data.itemsize, order, data.sparse)
        size, rate = len(order), plan.rates[step]
        clock, n_chains = (plan.first_step + step) * (last + 1), plan.n_chains or size
        for stage in range(2 * opening, 2 * last + 3):  # up and across for each sweep, then update
            sweep, across = stage // 2, stage % 2 == 1
            rows = (0 if sweep == opening else size), (size if sweep == 0 else size + n_chains)
            phase += 1
            for offset in range(parts):
                part = (home + offset) % parts
                if not claim(board, phase, part):
                    continue
                span = _span(plan.n_hidden if across else len(state.weights), part, parts)
                task = Task(part, span, size, n_chains, rows, clock + sweep, rate)
                if across:
                    _across(state, plan, task, sweep == last)
                elif sweep <= last:
                    _up(state, plan, batch, task)
                else:
                    if plan.l2:
                        _decay(state, task, rate * size * plan.l2)
                    _update(state, task)
                finish(board)
            wait(board, phase * parts)
