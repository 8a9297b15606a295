"""Draws from a model too large to enumerate, by population annealing."""

import numpy as np

from ..energy.protocols import DiscreteModel
from ..kernels.layout import Array
from ..runtime.rows import slices
from ..runtime.threads import Threads
from .annealer import Annealer, chains_for
from .modes import survey
from .population import Population
from .settings import Settings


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
            chains.run(np.ones(max(Settings.thinning, self._burn_in // max(8, len(rounds)))))
            states = rng.permutation(self._engine.device.get(chains.states.astype(dtype)))
            out[index] = states[: index.stop - index.start]
        return out

    def _cooled(self, n_rows: int, rng: np.random.Generator) -> Population:
        """Return chains of equal weight. A quick run first finds which bases matter.

        A mode far from every base is reached by few of its chains, and so gets a base of its own.
        """
        model, engine, (least, most) = self._model, self._engine, Settings.draw_chains
        size = int(np.clip(min(n_rows, Settings.draw_work // model.row_work), least, most))
        annealer = Annealer(model, self._centres, chains_for(self._centres, size), engine)
        quick = annealer.run(n_steps := -(-Settings.draw_steps // 4), rng)
        draws = quick.drawn(least, rng)
        found = survey(model, self._centres, draws, least // 4, engine, rng, Settings.lag).found
        if len(found):
            centres = np.vstack([found, self._centres])
            annealer = Annealer(model, centres, chains_for(centres, size), engine)
            quick = annealer.run(n_steps, rng)
        run = annealer.run(Settings.draw_steps, rng, quick)
        n_moves = int(model.states.sizes.max()) - 1  # A column has this many other states.
        self._burn_in = Settings.thinning * int(np.clip(2 * (n_moves - 1), 0, 8))
        # The second run's own error is too small if it has lost modes.
        if max(quick.pool.stderr, abs(run.pool.value - quick.pool.value)) > Settings.most_stderr:
            size = min(size, least * max(1, n_moves))
            self._burn_in = min(Settings.long_sweeps, Settings.long_work // (size * model.row_work))
        kept = Population(model, annealer.bases[-1:], np.array([size]), engine, rng)
        kept.place(run.drawn(size, rng))
        kept.run(np.ones(self._burn_in))
        return kept
