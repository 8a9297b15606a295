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
    """The energy's gradient at the data, less its gradient at as many Gibbs chains.

    CD starts the chains at each batch. SML starts them at the first, which is the largest, and
    keeps them.
    """

    n_gibbs_steps: int
    persistent: bool
    chains: Array | None = None
    dtype: DTypeLike = bool  # of the chains
    pace = 1.0

    def batch_gradient(self, model: Markov, batch: Array, key: int, engine: Threads) -> Gradients:
        """Advance the chains, and return the gradient summed over a mini-batch."""
        if self.chains is None or not self.persistent:
            self.chains = batch.astype(self.dtype, order="C")
        chains = self.chains

        def part(index: slice) -> Sums:
            chains[index] = model.gibbs(chains[index], key, self.n_gibbs_steps, index.start)
            ones = engine.device.xp.ones(index.stop - index.start)
            signs = np.concatenate([ones, -ones])
            return 0.0, model.energy_gradient(np.concatenate([batch[index], chains[index]]), signs)

        return engine.sum(part, cut(len(batch), model.blocking))[1]
