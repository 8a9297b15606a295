"""Sparse Adagrad for a log-bilinear model, in float32 arithmetic."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..energy.precision import largest
from ..kernels.layout import Array
from ..kernels.maths.simd import PANEL
from ..kernels.nce.adagrad import BIAS, BIAS_SQUARES, DECAY, LOG_Q, SQUARES
from ..kernels.nce.bilinear import ALL, OWN, Pairs, Plan, Shape, Visit
from ..kernels.nce.links import NceOptions
from ..kernels.team import new_board
from ..runtime.rows import slices
from ..runtime.threads import Threads
from .model import Embeddings, copy_table, stack, unstack

_GROUP_ROWS = 128  # At most so many rows share one draw of negatives.
_MOST_SOFTMAX_GROUPS = 8  # Each group holds a gradient for every item.
# With so many negatives for each row, it pays to cut the items finer, though each part of them
# reads every draw.
_MANY_NEGATIVES = 32
_CALL_WORK = 1 << 30  # This limits candidates x width in a kernel call, so that Ctrl-C works.
_THREAD_WORK = 1 << 18  # With less work than this in a step, a further thread only adds waits.
_MOST_AVERAGINGS = 32  # The average is updated at most so many times in an epoch.
_AVERAGING_COST = 400  # Its updates are at least this much work apart, for each number in it.
_RECENCY = 4  # The average gives the first share s of a run the weight s ** _RECENCY.


class Negatives(NamedTuple):
    """What each row is contrasted with."""

    options: NceOptions
    sharing: int
    table: Array  # This is the noise distribution's alias table.
    log_q: Array


class AdagradSteps:
    """Steps that cost nothing for the items and contexts that a batch leaves out.

    ``table`` jitters with each batch, so the result is its running ``average``.
    """

    def __init__(
        self, start: Embeddings, pairs: Pairs, noise: Negatives, batch_size: int, engine: Threads
    ) -> None:
        self._pairs, self._engine, self.batch_size = pairs, engine, batch_size
        self._n_items, self._width = start.items.shape
        device = engine.device
        self._noise = noise._replace(table=device.put(noise.table))
        self._kept = None  # A GPU that has room keeps a copy of the pairs.
        if device.can_keep(pairs.contexts.nbytes + pairs.targets.nbytes):
            self._kept = Pairs(*map(device.put, pairs))
        table = stack([start.items, start.contexts, start.columns])
        table[: self._n_items, BIAS], table[: self._n_items, LOG_Q] = start.bias, noise.log_q
        table[:, SQUARES] = table[:, BIAS_SQUARES] = 1  # A tiny gradient then makes a tiny step.
        self.table = device.put(table)
        self.average, self._n_seen = copy_table(self.table, device), 0
        height = min(_GROUP_ROWS, max(PANEL // 2, -(-batch_size // 2)))
        if noise.sharing == ALL:
            height = max(height, -(-batch_size // _MOST_SOFTMAX_GROUPS))
        n_groups = -(-batch_size // height)
        n_columns, n_negatives = len(start.columns), noise.options.n_negatives
        self._step_work = batch_size * (n_negatives + 4 * n_columns) * table.shape[1]
        n_parts = (2 if n_negatives < _MANY_NEGATIVES else 4) * (noise.sharing == OWN)
        self._n_tasks = max(n_groups, n_parts)
        n_owners = min(engine.n_threads, self._n_tasks, max(1, self._step_work // _THREAD_WORK))
        self.shape = Shape(n_groups, height, n_owners, n_columns, n_negatives, n_parts)
        self._state = device.bilinear.new_state(self.table, self.shape)

    @property
    def squares(self) -> Array:
        """Each row's sums of squared gradients, as the steps that follow ``average`` need them."""
        return self._engine.device.get(self.average[:, SQUARES : BIAS_SQUARES + 1]).copy()

    def resume(self, squares: Array) -> None:
        """Go on from an earlier run's `squares`."""
        for table in self.table, self.average:
            table[:, SQUARES : BIAS_SQUARES + 1] = self._engine.device.put(squares)

    def count_ids(self, rows: Array) -> Array:
        """Return how many of some rows' cells name each row of the table."""
        contexts, size = self._pairs.contexts[rows], len(self.table)
        counts = np.bincount(self._pairs.targets[rows], minlength=size)
        return counts + np.bincount(contexts[contexts >= 0], minlength=size)

    def penalise(self, l2: float, counts: Array, n_rows: int) -> None:
        """Spread ``l2`` over the entries that each embedding can expect in a pass over rows."""
        noise, entries = self._noise, counts.astype(np.float64)
        whole, rest = divmod(n_rows, self.batch_size)
        n_groups = whole * self.shape.n_groups + -(-rest // self.shape.height)
        entries[-self.shape.n_columns :] = np.inf  # The columns' weights are not penalised.
        each = 1 if noise.sharing == ALL else noise.options.n_negatives * np.exp(noise.log_q)
        entries[: self._n_items] += each * (n_rows if noise.sharing == OWN else n_groups)
        self.table[:, DECAY] = self._engine.device.put(l2 / np.maximum(entries, 1))

    def loss(self, order: Array, weights: Array, key: int) -> float:
        """Return the mean loss of ``average`` on some rows."""
        return self._sweep(self.average, order, weights, rate=0, key=key)

    def epoch(self, order: Array, weights: Array, rate: float, key: int) -> float:
        """Step through some rows, and return their mean loss, each from before its step."""
        return self._sweep(self.table, order, weights, rate, key)

    def settle(self, average: Array) -> None:
        """Make an average the result, and shorten the steps that follow it.

        Adagrad's steps fall as 1 / sqrt(n), which would bring back the noise that was averaged
        away. Now they fall as 1 / n, the weight that a new row has among n.
        """
        self.average = average
        average[:, DECAY] = 0  # The rows so far have borne the whole penalty.
        for column in SQUARES, BIAS_SQUARES:
            average[:, column] = np.minimum(average[:, column], 1e15) ** 2

    def finish(self, order: Array, weights: Array, rate: float, key: int) -> None:
        """Update a settled average with some rows that it has not seen."""
        self._sweep(self.average, order, weights, rate, key)

    def snapshot(self) -> Array:
        """Return a copy of ``average``."""
        return copy_table(self.average, self._engine.device)

    def _sweep(self, table: Array, order: Array, weights: Array, rate: float, key: int) -> float:
        size, noise = self.batch_size, self._noise
        device = self._engine.device
        visit = Visit(order, weights[order], np.empty(len(order)))
        n_steps = -(-len(order) // size)
        call_steps = max(1, _CALL_WORK * device.speed // self._step_work)
        between_averagings = n_steps
        if table is self.table:
            affordable = -(-_AVERAGING_COST * table.size // self._step_work)
            between_averagings = max(-(-n_steps // _MOST_AVERAGINGS), affordable)
        plan = Plan(noise.options, noise.sharing, noise.table, size, float(rate), key, first_step=0)
        for stretch in slices(len(order), size * between_averagings):
            for rows in slices(stretch.stop, size * call_steps, stretch.start):
                plan = plan._replace(first_step=rows.start // size)
                self._call(table, plan, Visit(*(each[rows] for each in visit)))
            if table is self.table:
                length = stretch.stop - stretch.start
                self._n_seen += length
                share = 1 - (1 - length / self._n_seen) ** _RECENCY
                device.bilinear.blend(table, share, self.average)
        return float(np.average(visit.losses, weights=visit.weights))

    def _call(self, table: Array, plan: Plan, visit: Visit) -> None:
        device = self._engine.device
        pairs, order = self._kept or self._pairs, visit.order
        if device.is_gpu and self._kept is None:
            pairs = Pairs(*(device.put(each[order]) for each in pairs))
            order = np.arange(len(order))
        state, board = self._state._replace(table=table), new_board(self._n_tasks)
        with device.filling(visit.losses) as losses:
            visit = Visit(device.put(order), device.put(visit.weights), losses)
            run = partial(device.bilinear.bilinear_steps, state, plan, pairs, visit, board)
            self._engine.together(run, self.shape.n_owners)

    def largest(self) -> float:
        """Return the greatest magnitude among the parameters."""
        return largest(self.table[:, : BIAS + 1])

    def parameters(self) -> Embeddings:
        """Return a copy of the averaged parameters."""
        average = self._engine.device.get(self.average)
        return unstack(average, self._width, self._n_items, self.shape.n_columns)
