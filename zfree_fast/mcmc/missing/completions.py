"""Annealed completions of rows that lack too many values to enumerate.

Given its observed values, a row is a small model of its missing ones, and its chains run on that.
But each small model takes its own calls. Where those would cost more than the columns that they
leave out, as on a GPU, all the rows share the whole model, with their observed values clamped.
"""

from typing import Any

import numpy as np

from ...energy.protocols import DiscreteModel
from ...kernels.layout import Array
from ...runtime.rows import Rows
from ...runtime.threads import Threads
from ..population import Part, Population, starting_fields
from ..settings import Settings


def reduced_sizes(model: DiscreteModel, missing: Any, n_chains: int) -> Array:
    """Return how many weights each row's small model has, or 0 if it would not repay its making."""
    n_features = missing @ np.bincount(model.states.owners)
    sizes = n_features * (model.n_hidden or n_features)
    # With no hidden layer, the whole model's sweeps already skip what a panel of chains observes.
    whole = n_chains * model.row_work / (1 if model.n_hidden else Settings.skipping_gain)
    cost = Settings.reduction_work[0] + Settings.reduction_work[1] * sizes
    return sizes * (whole > cost) * (not model.device.is_gpu)


class Completions:
    """``size`` chains for each of some rows, which draw the cells that are ``free``."""

    def __init__(
        self,
        model: DiscreteModel,
        rows: Array,
        free: Array,
        size: int,
        engine: Threads,
        *,
        is_reduced: bool = False,
    ) -> None:
        self._model, self._rows, self._free = model, rows, free
        self._size, self._engine = size, engine
        self._small = list(map(model.given, rows, free)) if is_reduced else []

    def annealed(self, marginals: Array, n_steps: int, rng: np.random.Generator) -> Population:
        """Return chains of equal weight for each row, from the better of two paths.

        The path from the data's marginals is the shorter. But it pulls towards the commoner of two
        opposite modes, and can lose the other, which lowers its evidence. The uniform's keeps both.
        """
        bases = starting_fields(self._model, marginals[None])
        # The observed values say more about the hidden units than the marginals do.
        bases[:, len(marginals) :] = 0
        first, second = (Population(self._parts(base), self._engine, rng) for base in bases)
        for population in first, second:
            population.anneal(n_steps)
            population.resample()
        second.keep_the_likelier(first)
        return second

    def _parts(self, base: Array) -> list[Part]:
        sizes, owners = np.full(len(self._rows), self._size), self._model.states.owners
        if not self._small:
            return [Part(self._model, base[None], sizes, (self._rows, self._free))]
        kept = np.ones((len(sizes), len(base)), bool)
        kept[:, : len(owners)] = self._free[:, owners]
        pairs = zip(self._small, kept, strict=True)
        return [Part(small, base[None, own], sizes[:1]) for small, own in pairs]

    def by_row(self, values: Array) -> Array:
        """Return a population's states or sums on the host, as rows by chains by columns."""
        return self._engine.device.get(values).reshape(len(self._rows), self._size, -1)

    def filled(self, values: Array) -> Array:
        """Return whole rows, given rows by copies by the columns of a population."""
        if not self._small:
            return values
        out = np.repeat(self._rows[:, None].astype(values.dtype), values.shape[1], axis=1)
        is_used = np.arange(values.shape[2]) < self._free.sum(axis=1, keepdims=True)
        out.transpose(0, 2, 1)[self._free] = values.transpose(0, 2, 1)[is_used]
        return out

    def log_weights(self, chains: Population) -> Array:
        """Return rows by chains of log-weights. A row's mean weight is its completions' total."""
        logs = chains.log_weights.reshape(-1, self._size)
        if not self._small:
            return logs
        # The observed values add a constant to a small model's energy, which any state reveals.
        whole = self._engine.energies(self._model, Rows(self._rows * ~self._free))
        own = [small.energy(np.zeros((1, small.width), np.float32)) for small in self._small]
        return logs + (np.concatenate(own) - whole)[:, None]

    def climbed(self, starts: Array) -> Array:
        """Climb from rows by copies of a population's states, and return each row's best."""
        if not self._small:
            return self._best(self._model, starts, self._free)
        best = np.zeros_like(starts[:, 0])
        for small, own, out in zip(self._small, starts, best, strict=True):
            columns = slice(small.width)
            out[columns] = self._best(small, own[None, :, columns], np.ones((1, small.width), bool))
        return self.filled(best[:, None])[:, 0]

    def _best(self, model: DiscreteModel, starts: Array, free: Array) -> Array:
        size, states = starts.shape[1], starts.reshape(-1, model.width).copy()
        movable = self._engine.device.put(np.repeat(free, size, axis=0))

        def climb(block: Array, first: int) -> Array:
            return model.states.climb(model, block, movable[first : first + len(block)])

        self._engine.apply(climb, Rows(states), model.blocking, states)
        picks = self._engine.energies(model, Rows(states)).reshape(-1, size).argmin(axis=1)
        return states[size * np.arange(len(free)) + picks]
