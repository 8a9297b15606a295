"""Sparse Adagrad for a log-bilinear model, in float32 arithmetic."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..data.rows import slices
from ..engines.threads import Threads
from ..kernels import grouping, layout
from ..kernels.bilinear import (
    ALL,
    BIAS,
    BIAS_SQUARES,
    DECAY,
    LOG_Q,
    OWN,
    SQUARES,
    Groups,
    Owners,
    Pairs,
    Plan,
    State,
    Visit,
    bilinear_steps,
    blend,
)
from ..kernels.grouping import Terms
from ..kernels.layout import Array
from ..kernels.nce_links import Contrast
from ..kernels.simd import LANES, PANEL
from ..kernels.team import new_board
from ..models.bilinear import Embeddings, copy_table, stack, unstack
from ..models.precision import largest

_GROUP_ROWS = 128  # share one draw of negatives
_SOFTMAX_GROUPS = 8  # at most, since each holds a gradient for every item
_CALL_WORK = 1 << 30  # candidates x width in one kernel call, so that Ctrl-C is answered
_THREAD_WORK = 1 << 18  # the same in one step, below which a second thread only adds waits
_LOOKS = 32  # the most times in an epoch that the average takes in the table
_LOOK_COST = 100  # step work between looks, for each number in the table, so that they stay cheap
_RECENCY = 4  # the average gives the first share s of a run the weight s ** _RECENCY


class Noise(NamedTuple):
    """What each row is contrasted with."""

    contrast: Contrast
    sharing: int
    table: Array  # an alias table
    log_q: Array


class AdagradSteps:
    """Steps that cost nothing for the items and contexts that a batch leaves out.

    ``table`` jitters with each batch, so the result is its running ``average``.
    """

    def __init__(
        self, start: Embeddings, pairs: Pairs, noise: Noise, batch_size: int, engine: Threads
    ) -> None:
        self._pairs, self._noise, self._engine, self.batch_size = pairs, noise, engine, batch_size
        self._n_items, self._width = start.items.shape
        self.table = stack([start.items, start.contexts, start.columns])
        self.table[: self._n_items, BIAS] = start.bias
        self.table[: self._n_items, LOG_Q] = noise.log_q
        self.table[:, SQUARES], self.table[:, BIAS_SQUARES] = (
            1,
            1,
        )  # so a tiny gradient makes a tiny step
        self._height = min(_GROUP_ROWS, max(PANEL // 2, -(-batch_size // 2)))
        if noise.sharing == ALL:
            self._height = max(self._height, -(-batch_size // _SOFTMAX_GROUPS))
        self._n_groups = -(-batch_size // self._height)
        row_work = (noise.contrast.n_negatives + 4 * len(start.columns)) * self.table.shape[1]
        self._step_work = batch_size * row_work
        n_owners = min(engine.n_threads, self._n_groups, max(1, self._step_work // _THREAD_WORK))
        self._state = self._allocate(n_owners)
        self.average, self._n_seen = copy_table(self.table), 0

    def _allocate(self, n_owners: int) -> State:
        n_groups, height, width = self._n_groups, self._height, self.table.shape[1] - LANES
        count, n_columns = self._noise.contrast.n_negatives, self._pairs.contexts.shape[1]
        n_own, n_shared = (count, 0) if self._noise.sharing == OWN else (0, count)
        n_others, n_rows = n_shared + n_columns * (height + 1), n_groups * height
        n_entries = height * (n_own + 1) + n_others

        def matrices(rows: int, columns: int) -> Array:
            matrix = layout.zeros(n_groups * rows, columns, np.float32)
            return matrix.reshape(n_groups, rows, matrix.shape[1])

        def lists(dtype: type) -> Array:
            return np.empty((n_owners, n_groups * n_entries + grouping.AHEAD), dtype)

        sources = layout.zeros(n_rows + n_groups * n_others, width, np.float32)
        by_score = layout.zeros(n_rows, n_own + 1, np.float32, LANES if n_own else 1)
        tiles = (n_shared, width), (n_shared, PANEL), (PANEL, width), (layout.padded(width), PANEL)
        a, b, c, d = (matrices(*shape) for shape in tiles)
        groups = Groups(
            positives=np.empty((n_groups, height), np.int64),
            negatives=np.tile(np.arange(count), (n_groups, height if n_own else 1, 1)),
            by_query=matrices(height, width),
            entries=np.empty((n_groups, n_entries), np.int64),
            counts=np.empty(n_groups, np.int64),
            tiles=(a, b, c, d),
        )
        gradient = layout.zeros(n_owners, width, np.float32)
        owners = Owners(
            lists(np.int64), lists(np.int64), lists(np.int64), lists(np.float32), gradient
        )
        terms = Terms(sources, (np.arange(len(sources)) < n_rows).astype(np.float32), by_score)
        return State(self.table, terms, groups, owners)

    def penalise(self, l2: float, rows: Array) -> None:
        """Spread ``l2`` over the entries that each embedding can expect in a pass over ``rows``."""
        noise, size, contexts = self._noise, len(self.table), self._pairs.contexts[rows]
        whole, rest = divmod(len(rows), self.batch_size)
        n_groups = whole * self._n_groups + -(-rest // self._height)
        entries = np.bincount(self._pairs.targets[rows], minlength=size).astype(np.float64)
        entries += np.bincount(contexts[contexts >= 0], minlength=size)
        entries[size - contexts.shape[1] :] = np.inf  # the columns' weights are free
        each = 1 if noise.sharing == ALL else noise.contrast.n_negatives * np.exp(noise.log_q)
        entries[: self._n_items] += each * (len(rows) if noise.sharing == OWN else n_groups)
        self.table[:, DECAY] = l2 / np.maximum(entries, 1)

    def loss(self, order: Array, weights: Array, key: int) -> float:
        """Return the mean loss of ``average`` on some rows."""
        return self._sweep(self._state._replace(table=self.average), order, weights, 0, key)

    def epoch(self, order: Array, weights: Array, rate: float, key: int) -> float:
        """Step through some rows, and return their mean loss, each from before its step."""
        return self._sweep(self._state, order, weights, rate, key)

    def finish(self, average: Array, order: Array, weights: Array, rate: float, key: int) -> None:
        """Go back to an earlier average, and update it with some rows that it has not seen.

        Adagrad's steps fall as 1 / sqrt(n), which would bring back the noise that was averaged
        away. Here they fall as 1 / n, the weight that a new row has among n.
        """
        self.average = average
        average[:, DECAY] = 0  # the other rows have borne the whole penalty
        for column in SQUARES, BIAS_SQUARES:
            average[:, column] = np.minimum(average[:, column], 1e15) ** 2
        self._sweep(self._state._replace(table=average), order, weights, rate, key)

    def _sweep(self, state: State, order: Array, weights: Array, rate: float, key: int) -> float:
        noise, size, (sources, _, by_score) = self._noise, self.batch_size, state.terms
        visit = Visit(order, weights[order], np.empty(len(order)))
        fields = grouping.packing(len(self.table), len(sources), by_score.shape[1])
        averaging, n_steps = state is self._state, -(-len(order) // size)
        affordable = -(-_LOOK_COST * self.table.size // self._step_work)
        between_looks = max(-(-n_steps // _LOOKS), affordable) if averaging else n_steps
        for stretch in slices(len(order), size * between_looks):
            for rows in slices(
                stretch.stop, size * max(1, _CALL_WORK // self._step_work), stretch.start
            ):
                settings = fields, size, float(rate), key, rows.start // size
                plan = Plan(noise.contrast, noise.sharing, noise.table, *settings)
                part, board = Visit(*(each[rows] for each in visit)), new_board(self._n_groups)
                steps = partial(bilinear_steps, state, plan, self._pairs, part, board)
                self._engine.together(steps, len(state.owners.entries))
            if averaging:
                length = stretch.stop - stretch.start
                self._n_seen += length
                blend(self.table, 1 - (1 - length / self._n_seen) ** _RECENCY, self.average)
        return float(np.average(visit.losses, weights=visit.weights))

    def largest(self) -> float:
        """Return the greatest magnitude among the parameters."""
        return largest(self.table[:, : BIAS + 1])

    def parameters(self) -> Embeddings:
        """Return a copy of the averaged parameters."""
        return unstack(self.average, self._width, self._n_items, self._pairs.contexts.shape[1])
