"""Draws from a model too large to enumerate, by population annealing."""

import numpy as np

from ..energy.protocols import DiscreteModel
from ..kernels.layout import Array
from ..runtime.rows import slices
from ..runtime.threads import Threads
from .bases import BaseDistributions, Pool, picks
from .population import Population

_CHAINS = 256, 1 << 14  # the fewest and the most
_STEPS = 768
_GAP = 32  # sweeps before each draw from a chain
_PARTING = 256  # the most sweeps for the copies of a chain to part, if they are not in a long run
_UNSURE = 0.25  # an error in the quick run's log Z that calls for a long run at the model
_LONG_SWEEPS, _LONG_WORK = 4096, 1 << 38  # the most that it takes
_SWEEP_WORK = 1 << 29  # the most multiplications in one sweep of every chain


class TemperedSampler:
    """Chains that are cooled once and then kept.

    The cooling sets the shares of a few distant modes. Among very many, most chains end as copies
    of a few. Such modes lie close, so fewer chains are kept and given the time to move among them.
    Columns with many states move more slowly than bits, and their rare pairs need more chains.
    """

    def __init__(self, model: DiscreteModel, centres: Array, engine: Threads) -> None:
        self._model, self._centres, self._engine = model, centres, engine
        self._population: Population | None = None
        self._long_run = 0

    def draw(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return draws in a random order: one from each chain, until there are enough."""
        if self._population is None:
            self._population = self._cooled(n_rows, rng)
        dtype = self._model.states.dtype
        chains, out = self._population, np.empty((n_rows, self._model.width), dtype)
        rounds = slices(n_rows, len(chains.states))
        for index in rounds:
            chains.run(np.ones(max(_GAP, self._long_run // max(8, len(rounds)))))
            states = rng.permutation(self._engine.device.get(chains.states.astype(dtype)))
            out[index] = states[: index.stop - index.start]
        return out

    def _cooled(self, n_rows: int, rng: np.random.Generator) -> Population:
        """Return chains of equal weight. A quick run first finds which strata matter."""
        size = int(np.clip(min(n_rows, _SWEEP_WORK // self._model.row_work), *_CHAINS))
        paths, pools = (
            BaseDistributions(self._model, self._centres, size, self._engine),
            list[Pool](),
        )
        others = int(self._model.states.sizes.max()) - 1  # states, which a column may move to
        for n_steps in -(-_STEPS // 4), _STEPS:
            chains = paths.populate(rng, pools[-1].masses if pools else None)
            chains.anneal(n_steps)
            if others > 1 and pools:
                paths.confirm(chains, n_steps, rng, pools[0].masses)
            pools.append(paths.pool(chains))
        quick, pool = pools  # the second's own error is too small if it has lost modes
        self._long_run = min(_PARTING, 2 * _GAP * max(0, others - 1))
        if max(quick.stderr, abs(pool.value - quick.value)) > _UNSURE:
            size = min(size, _CHAINS[0] * max(1, others))
            self._long_run = min(_LONG_SWEEPS, _LONG_WORK // (size * self._model.row_work))
        kept = Population(self._model, paths.bases[-1:], np.array([size]), self._engine, rng)
        kept.place(self._engine.device.get(chains.states)[picks(pool.shares, size, rng)])
        kept.run(np.ones(self._long_run))
        return kept
