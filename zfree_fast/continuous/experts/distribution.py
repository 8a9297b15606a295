"""The density and the draws of a product of experts."""

from functools import cached_property

import numpy as np
from scipy import linalg

from ...inputs.real import ROUNDING
from ...kernels.device import Device
from ...kernels.layout import Array
from ...mcmc.distribution import Stream
from ...mcmc.partition import Annealing, LogPartition
from ...mcmc.settings import Settings
from ...runtime.threads import Threads
from ..distribution import RealDistribution
from ..moments import Frame
from .hamiltonian import Hamiltonian
from .model import Experts

# Above this estimate of the reciprocal condition number, no SVD is needed to confirm the rank.
_SURELY_REGULAR = 1e-8


class ExpertsDistribution(RealDistribution):
    """A product of experts: independent sources if it is square, and else Hamiltonian chains."""

    def __init__(self, experts: Experts, weights: Array, location: Array, device: Device) -> None:
        model = experts.model(weights, np.float64, device)
        super().__init__((weights, location), model, location, 0.0)
        self.experts = experts

    @property
    def _lengths(self) -> Array:
        """The norms of the weights' columns, dividing by which takes the data's units out."""
        return np.maximum(linalg.norm(self.parameters[0], axis=0), np.finfo(np.float64).tiny)

    @cached_property
    def mixing(self) -> Array:
        """The pseudoinverse of the weights, as sources by features."""
        return linalg.pinv(self.parameters[0] / self._lengths).T / self._lengths

    @cached_property
    def _orthonormal(self) -> tuple[Array, Frame]:
        """The weights in a frame where their columns are orthonormal, and that frame."""
        weights, lengths = self.parameters[0], self._lengths
        left, gains, right = linalg.svd(weights / lengths, full_matrices=False)
        if len(gains) < self.width or gains[-1] <= ROUNDING * gains[0]:
            raise ValueError(
                "The rows of components_ do not span the features, so the density cannot be "
                "normalised. Fit again with more experts, or a lower l2."
            )
        return left, Frame(self.centre, 1 / lengths, 1 / gains, right.T)

    @cached_property
    def _log_volume(self) -> float | None:
        """-log |det(weights)|, or None if they are not square. It refuses singular ones."""
        if len(self.parameters[0]) != self.width:
            return None
        scaled = self.parameters[0] / (lengths := self._lengths)
        factors = linalg.lapack.dgetrf(scaled)[0]
        if linalg.lapack.dgecon(factors, abs(scaled).sum(axis=0).max())[0] > _SURELY_REGULAR:
            return -float(np.log(abs(factors.diagonal())).sum() + np.log(lengths).sum())
        return self._orthonormal[1].log_volume

    def _chains(self, weights: Array, rng: np.random.Generator, engine: Threads) -> Hamiltonian:
        model = self.experts.model(weights, np.float32, engine.device)
        return Hamiltonian(model, engine, rng)

    def log_partition(self, settings: Annealing, stream: Stream, engine: Threads) -> LogPartition:
        """Return log Z."""
        if self._log_volume is not None:
            return LogPartition(self.experts.log_area + self._log_volume, 0.0, "exact")
        weights, frame = self._orthonormal
        chains = self._chains(weights, stream(), engine)
        n_chains = settings.n_chains or Settings.look_chains[0]
        value, stderr = chains.log_partition(n_chains, settings.n_steps)
        return LogPartition(value + frame.log_volume, stderr, "ais")

    def sample(self, n_rows: int, rng: np.random.Generator, engine: Threads) -> Array:
        """Return some draws."""
        if self._log_volume is not None:
            draws = self.experts.draw(n_rows, rng) @ self.mixing
            return np.add(draws, self.centre, out=draws)
        weights, frame = self._orthonormal
        return frame.outward(self._chains(weights, rng, engine).draw(n_rows))
