"""What the densities of real rows share. They take the calls that `Distribution` does."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..inputs.real import real_rows
from ..inputs.tables import Table
from ..kernels.layout import Array
from ..kernels.placement import holding
from ..mcmc.distribution import Stream
from ..mcmc.partition import Annealing, LogPartition
from ..runtime.rows import OnEitherDevice, Rows
from ..runtime.threads import Threads


def less(centre: Array, block: Array) -> Array:
    """Return rows less a centre, on their own device."""
    return block - holding(block).put(centre)


@dataclass
class RealDistribution(ABC):
    """A float64 `Smooth` model of x - ``centre``, whose energy lacks a constant."""

    parameters: tuple[Array, ...]
    model: Any
    centre: Array
    constant: float
    offset = 0.0  # The constant is in log Z too.
    draw_bytes = 32  # Each cell of `sample`'s result takes this much at the peak.

    @abstractmethod
    def log_partition(self, settings: Annealing, stream: Stream, engine: Threads) -> LogPartition:
        """Return log Z."""

    @abstractmethod
    def sample(self, n_rows: int, rng: np.random.Generator, engine: Threads) -> Array:
        """Return some draws."""

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.centre)

    def centred(self, table: Table) -> Rows:
        """Return a table's rows as the model sees them."""
        return replace(real_rows(table), decode=OnEitherDevice(less, self.centre))

    def each(
        self, function: Callable[[Any, Array], Array], table: Table, engine: Threads, *shape: int
    ) -> Array:
        """Return ``function(model, block)``, which has some shape for each row."""
        model, rows = self.model, self.centred(table)
        out = engine.new_result(rows, shape[0], np.float64) if shape else np.empty(len(rows))
        return engine.apply(lambda block, _: function(model, block), rows, model.blocking, out)

    def energy(self, table: Table, engine: Threads) -> Array:
        """Return each row's -log of the unnormalised density."""
        return engine.energies(self.model, self.centred(table)) + self.constant

    def starting_at(self, table: Table, settings: Annealing, engine: Threads) -> Annealing:
        """Check some rows, of which annealing makes no use."""
        self.centred(table)
        return settings
