"""Draws from a model too large to enumerate, by population annealing."""

import numpy as np

from ..data.rows import slices
from ..engines.threads import Threads
from ..kernels.layout import Array
from ..models.potts import PottsModel
from .population import Discrete, Population, annealed

_CHAINS = 256, 1 << 14  # the fewest and the most
_STEPS = 512
_GAP = 32  # sweeps before each draw from a chain
_SWEEP_WORK = 1 << 29  # the most multiplications in one sweep of every chain


class TemperedSampler:
    """Chains that are cooled once and then kept. The modes' shares are set by the cooling."""

    def __init__(self, model: Discrete, rates: Array, engine: Threads) -> None:
        self._model, self._rates, self._engine = model, rates, engine
        self._population: Population | None = None

    def draw(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return draws in a random order: one from each chain, until there are enough."""
        if self._population is None:
            size = int(np.clip(min(n_rows, _SWEEP_WORK // self._model.row_work), *_CHAINS))
            self._population = annealed(self._model, self._rates, size, _STEPS, self._engine, rng)
        dtype = np.uint16 if isinstance(self._model, PottsModel) else bool
        chains, out = self._population, np.empty((n_rows, self._model.width), dtype)
        for index in slices(n_rows, len(chains.states)):
            chains.run(np.ones(_GAP))
            states = rng.permutation(self._engine.device.get(chains.states.astype(dtype)))
            out[index] = states[: index.stop - index.start]
        return out
