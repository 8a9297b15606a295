"""Contrastive divergence (CD) and stochastic maximum likelihood (SML)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from ..energy.protocols import Markov
from ..kernels.layout import Array
from ..runtime.blocking import Gradients, Sums, cut
from ..runtime.threads import Threads


@dataclass
class Contrastive:
    """The energy's gradient at the data, less its gradient at some Gibbs chains.

    CD starts a chain at each row of a batch. SML starts ``n_chains`` at the first, and keeps them.
    """

    n_gibbs_steps: int
    persistent: bool
    chains: Array | None = None
    dtype: DTypeLike = bool  # of the chains
    n_chains: int = 0
    pace = 1.0

    def batch_gradient(self, model: Markov, batch: Array, key: int, engine: Threads) -> Gradients:
        """Advance the chains, and return the gradient summed over a mini-batch."""
        xp, size = engine.device.xp, len(batch)
        if self.chains is None or not self.persistent:
            self.chains = batch[xp.arange(self.n_chains or size) % size].astype(self.dtype)
        chains = self.chains

        def part(index: slice) -> Sums:
            own, rows = chains[index], batch[index]
            if len(own):
                own[:] = model.gibbs(own, key, self.n_gibbs_steps, index.start)
            signs = xp.ones(len(rows) + len(own))
            signs[len(rows) :] = -size / len(chains)
            return 0.0, model.energy_gradient(np.concatenate([rows, own]), signs)

        return engine.sum(part, cut(max(size, len(chains)), model.blocking))[1]
