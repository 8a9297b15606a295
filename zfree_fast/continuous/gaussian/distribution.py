"""A Gaussian's density, draws and conditionals."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from ...inputs.missing import fill_like, fill_table, find_missing, missing_if_any, places_of
from ...inputs.tables import Table
from ...kernels.device import Device
from ...kernels.layout import Array
from ...mcmc.distribution import Stream
from ...mcmc.partition import Annealing, LogPartition
from ...runtime.rows import dense
from ...runtime.threads import Threads
from ..distribution import RealDistribution
from .conditionals import Conditionals
from .model import Gaussian

INDEFINITE = (
    "precision_ is not positive definite, so it describes no distribution, and has no likelihoods "
    "or draws. Only the likelihood ensures that it is: use method='auto'."
)


class GaussianDistribution(RealDistribution):
    """A Gaussian with a symmetric precision."""

    def __init__(self, location: Array, precision: Array, device: Device) -> None:
        model = Gaussian(precision, np.zeros(len(location)), np.float64, device)
        super().__init__((location, precision), model, location, 0.0)

    @cached_property
    def _factor(self) -> Array:
        if (factor := cholesky(self.parameters[1])) is None:
            raise ValueError(INDEFINITE)
        return factor

    def _conditionals(self, table: Table, missing: Any) -> Conditionals:
        _ = self._factor  # This refuses a precision that is not positive definite.
        missing = dense(missing, slice(None))
        if table.is_numeric:
            table = replace(table, values=dense(table.values, slice(None)))
        values = self.centred(fill_table(table, missing, np.zeros(np.count_nonzero(missing))))
        return Conditionals(values.take(slice(None)), missing, self.parameters[1])

    def energy(self, table: Table, engine: Threads) -> Array:
        """Return each row's -log of the unnormalised density of its observed values."""
        if (missing := missing_if_any(table)) is None:
            return super().energy(table, engine)
        return self._conditionals(table, missing).energies()

    def starting_at(self, table: Table, settings: Annealing, engine: Threads) -> Annealing:
        """Check some rows, which may have missing values. An exact log Z has no use for them."""
        self.energy(table, engine)
        return settings

    def impute(self, X: Any, table: Table, rng: np.random.Generator | None) -> Any:
        """Return ``X``, which was read as ``table``, filled with draws or else with means."""
        given = self._conditionals(table, missing := find_missing(table))
        rows = given.draws(rng) if rng else given.expectations(np.ones(missing.shape[0]))[0]
        places = places_of(missing)
        return fill_like(X, table, missing, rows[places] + self.centre[places[1]])

    def log_partition(self, settings: Annealing, stream: Stream, engine: Threads) -> LogPartition:
        """Return log Z, exactly."""
        widths = math.sqrt(2 * math.pi) / self._factor.diagonal()
        return LogPartition(float(np.log(widths).sum()), 0.0, "exact")

    def sample(self, n_rows: int, rng: np.random.Generator, engine: Threads) -> Array:
        """Return independent draws."""
        factor, normal = self._factor, rng.standard_normal((n_rows, self.width))
        return linalg.solve_triangular(factor, normal.T).T + self.centre


def cholesky(precision: Array) -> Array | None:
    """Return the upper Cholesky factor, if there is one."""
    factor, failed = linalg.lapack.dpotrf(precision)
    return None if failed else factor
