"""Epochs of mini-batch steps: shuffling, the learning rate's schedule, and divergence."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..data.rows import Rows
from ..engines.threads import Threads
from ..kernels.layout import Array
from ..models.protocols import Gradients

_DIVERGED = 1e4  # sigmoid of a tenth of this is 0 or 1 in float64


class BatchObjective(Protocol):
    """A principle that gives a gradient from a mini-batch."""

    @property
    def pace(self) -> float:
        """How much longer than pseudolikelihood's a plain step should be."""

    def batch_gradient(self, model: Any, batch: Array, key: int, engine: Threads, /) -> Gradients:
        """Return the gradient summed over the rows; ``key`` seeds any draws."""


class Steps(Protocol):
    """An update rule, holding the parameters that it moves."""

    batch_size: int

    def epoch(self, rows: Rows, order: Array, rates: Array, key: int) -> None:
        """Take a step for each batch of the rows in ``order``. A short batch takes a short step."""

    def largest(self) -> float:
        """Return the greatest magnitude among the parameters."""

    def model(self) -> Any:
        """Return the current model."""


@dataclass(frozen=True)
class Schedule:
    """A learning rate that is constant, or falls in a line to zero over the run."""

    rate: float
    n_epochs: int
    falling: bool

    def rates(self, progress: Array) -> Array:
        """Return the rate at each fraction of the run."""
        return float(self.rate) * (1 - self.falling * progress)


def new_key(rng: np.random.Generator) -> int:
    """Return a key for the kernels' generator, leaving room to count up from it."""
    return int(rng.integers(1 << 62))


def check_finite(largest: float, epoch: int, rate: float) -> None:
    """Raise if the largest parameter has blown up."""
    if not largest < _DIVERGED:
        raise ValueError(
            f"The fit diverged in epoch {epoch}: a parameter passed {_DIVERGED:g}. "
            f"Lower learning_rate (now {rate:g})."
        )


def run_epochs(
    steps: Steps,
    rows: Rows,
    schedule: Schedule,
    rng: np.random.Generator,
    after_epoch: Callable[[], None],
) -> None:
    """Pass over the rows in a new order each epoch, and raise if the parameters blow up."""
    for epoch in range(schedule.n_epochs):
        order = rows.shuffled(rng)
        done = np.arange(0, len(order), steps.batch_size) / len(order)
        rates = schedule.rates((epoch + done) / schedule.n_epochs)
        with np.errstate(over="ignore", invalid="ignore"):
            steps.epoch(rows, order, rates, new_key(rng))
        check_finite(steps.largest(), epoch + 1, schedule.rate)
        after_epoch()
