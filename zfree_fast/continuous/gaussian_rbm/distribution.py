"""A Gaussian RBM's density, draws and chains."""

import math
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...energy.clusters import cluster, some_rows
from ...energy.states import Bits
from ...inputs.codings import BitCoding
from ...inputs.tables import Table
from ...ising.model import IsingModel, from_matrix
from ...kernels.device import Device
from ...kernels.layout import Array
from ...kernels.maths.philox import new_key
from ...mcmc.distribution import Distribution, Stream
from ...mcmc.partition import Annealing, LogPartition
from ...runtime.memory import require_memory
from ...runtime.rows import Rows
from ...runtime.threads import Threads
from ..distribution import RealDistribution, less
from ..projections import HIDDEN_UNIT, ProjectionModel
from .model import hidden_means


class GaussianRBMDistribution(RealDistribution):
    """A Gaussian RBM. With the visible units integrated out, ``hidden`` is an Ising model."""

    def __init__(
        self, parameters: tuple[Array, ...], marginals: Any, centres: Any, device: Device
    ) -> None:
        weights, visible, hidden, scale = parameters
        self._offsets = offsets = hidden + weights @ visible
        arrays = weights, offsets, weights.sum(axis=0) / 2, scale**-2
        model = ProjectionModel(HIDDEN_UNIT, arrays, np.float64, device)
        constant = -float(offsets.sum()) / 2 - len(offsets) * math.log(2)
        super().__init__(parameters, model, visible, constant)
        self.hidden = Distribution(
            build=self._marginal,
            terms=(),
            states=Bits(len(hidden)),
            coding=BitCoding(),
            device=device,
            marginals=marginals,
            centres=centres,
        )

    def _marginal(self, device: Device, dtype: DTypeLike | None) -> IsingModel:
        weights, _, _, scale = self.parameters
        work = f"Normalising or drawing from {len(weights):,} hidden units"
        require_memory(48 * len(weights) ** 2, work, "Use fewer.")
        overlaps = weights * scale**2 @ weights.T
        own, pairs = overlaps.diagonal(), np.triu(overlaps, 1)
        return from_matrix(pairs + pairs.T, self._offsets + own / 2, device, dtype)

    def also_from(self, centres: Array) -> "GaussianRBMDistribution":
        """Return the distribution whose hidden chains start from some more centres."""
        (other := copy(self)).hidden = self.hidden.also_from(centres)
        return other

    def starting_at(self, table: Table, settings: Annealing, engine: Threads) -> Annealing:
        """Return settings that anneal from the clusters of the hidden units on some rows."""
        hidden = hidden_means(self.model, some_rows(self.centred(table), self.model.n_projections))
        return settings._replace(centres=cluster(hidden), rows=Rows(hidden))

    def log_partition(self, settings: Annealing, stream: Stream, engine: Threads) -> LogPartition:
        """Return log Z."""
        noise = float(np.log(math.sqrt(2 * math.pi) * self.parameters[-1]).sum())
        result = self.hidden.log_partition(settings, stream, engine)
        return result._replace(value=result.value + noise)

    def sample(self, n_rows: int, rng: np.random.Generator, engine: Threads) -> Array:
        """Draw the hidden units, and then the visible ones."""
        weights, visible, _, scale = self.parameters
        hidden = self.hidden.sampler(rng, engine)(n_rows)
        noise = rng.standard_normal((n_rows, len(scale)))
        return visible + scale * (hidden @ (weights * scale) + noise)

    def gibbs(self, table: Table, n_steps: int, stream: Stream, engine: Threads) -> Array:
        """Return a chain from each row, after so many draws of each layer."""
        model, rows, key = self.model, self.centred(table), new_key(stream())

        def part(block: Array, first: int) -> Array:
            return model.gibbs(block, key, n_steps, first, hops=False)

        out = engine.new_result(rows, self.width, np.float64)
        return less(-self.centre, engine.apply(part, rows, model.blocking.repeated(n_steps), out))
