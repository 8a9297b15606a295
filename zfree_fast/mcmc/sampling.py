"""Draws from a model too large to enumerate, by population annealing."""

import numpy as np

from ..energy.protocols import DiscreteModel
from ..kernels.layout import Array
from ..runtime.rows import slices
from ..runtime.threads import Threads
from .bases import BaseDistributions, Pool, picks
from .population import Population

_LEAST_CHAINS = 256
_MOST_CHAINS = 1 << 14
_SWEEP_WORK = 1 << 29  # One sweep of all the chains takes up to this many multiplications.
_STEPS = 768
_THINNING = 32  # A chain takes this many sweeps before each draw.
_MOST_BURN_IN = 256  # The copies of a resampled chain get up to this many sweeps to part.
_MOST_ERROR = 0.25  # A greater error in log Z calls for a long burn-in instead.
_LONG_SWEEPS = 4096  # A long burn-in takes up to this many sweeps.
_LONG_WORK = 1 << 38  # It takes up to this many multiplications.


class TemperedSampler:
    """Chains that are cooled once and then kept.

    The cooling sets the shares of a few distant modes. Among very many, most chains end as copies
    of a few. Such modes lie close, so fewer chains are kept and given the time to move among them.
    Columns with many states move more slowly than bits, and their rare pairs need more chains.
    """

    def __init__(self, model: DiscreteModel, centres: Array, engine: Threads) -> None:
        self._model = model
        self._centres = centres
        self._engine = engine
        self._population: Population | None = None
        self._burn_in = 0

    def draw(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return draws in a random order: one from each chain, until there are enough."""
        if self._population is None:
            self._population = self._cooled(n_rows, rng)
        dtype = self._model.states.dtype
        chains = self._population
        out = np.empty((n_rows, self._model.width), dtype)
        rounds = slices(n_rows, len(chains.states))
        for index in rounds:
            chains.run(np.ones(max(_THINNING, self._burn_in // max(8, len(rounds)))))
            states = rng.permutation(self._engine.device.get(chains.states.astype(dtype)))
            out[index] = states[: index.stop - index.start]
        return out

    def _cooled(self, n_rows: int, rng: np.random.Generator) -> Population:
        """Return chains of equal weight. A quick run first finds which bases matter."""
        size = int(
            np.clip(min(n_rows, _SWEEP_WORK // self._model.row_work), _LEAST_CHAINS, _MOST_CHAINS)
        )
        paths = BaseDistributions(self._model, self._centres, size, self._engine)
        pools: list[Pool] = []
        n_moves = int(self._model.states.sizes.max()) - 1  # A column has this many other states.
        for n_steps in -(-_STEPS // 4), _STEPS:
            chains = paths.populate(rng, pools[-1].masses if pools else None)
            chains.anneal(n_steps)
            if n_moves > 1 and pools:
                paths.confirm(chains, n_steps, rng, pools[0].masses)
            pools.append(paths.pool(chains))
        quick, pool = pools  # The second's own error is too small if it has lost modes.
        self._burn_in = min(_MOST_BURN_IN, 2 * _THINNING * max(0, n_moves - 1))
        if max(quick.stderr, abs(pool.value - quick.value)) > _MOST_ERROR:
            size = min(size, _LEAST_CHAINS * max(1, n_moves))
            self._burn_in = min(_LONG_SWEEPS, _LONG_WORK // (size * self._model.row_work))
        kept = Population(self._model, paths.bases[-1:], np.array([size]), self._engine, rng)
        kept.place(self._engine.device.get(chains.states)[picks(pool.shares, size, rng)])
        kept.run(np.ones(self._burn_in))
        return kept
