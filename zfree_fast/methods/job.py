"""What one fit is asked to do, and what it gives back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..kernels.device import Device
from ..kernels.layout import padded
from ..mcmc.tempering import Wanted
from ..optim.minibatch import Schedule
from ..runtime.memory import require_memory
from ..runtime.threads import Threads

P = TypeVar("P")
Q = TypeVar("Q")


def is_classic(n_chains: int | str, n_temperatures: int | str) -> bool:
    """Return whether some arguments ask for plain SML on mini-batches, whatever their size."""
    return n_temperatures == 1 and not isinstance(n_chains, str)


@dataclass(frozen=True)
class Job:
    """An estimator's checked arguments, with the engine and the random streams of one fit.

    An argument that the estimator lacks has a default here that asks for nothing.
    """

    name: str  # the estimator's, for messages
    engine: Threads
    stream: Callable[[], np.random.Generator]  # a new one at each call
    repeatable_stream: Callable[[], np.random.Generator]  # seeded, even with no ``random_state``
    method: str  # a row of `METHODS`
    quick_method: str  # the one that "auto" starts with, and that warnings suggest
    auto: bool  # whether the likelihood is to follow, should the quick fit be unsound
    max_iter: int
    tol: float
    verbose: int
    solver: str = "auto"
    n_iter: int | str = "auto"
    batch_size: int = 1
    learning_rate: float | str = "auto"
    n_gibbs_steps: int = 1
    n_chains: int | str = "auto"
    n_temperatures: int | str = "auto"
    n_negatives: int = 0
    noise: Any = None
    blocks: Any = None

    @property
    def device(self) -> Device:
        """Where the fit runs."""
        return self.engine.device

    @property
    def is_tempered(self) -> bool:
        """Whether the method is SML, and not its classic form."""
        return self.method == "sml" and not is_classic(self.n_chains, self.n_temperatures)

    @property
    def classic_chains(self) -> int:
        """The chains of classic SML, or 0 for any other method."""
        return int(self.n_chains) if self.method == "sml" and not self.is_tempered else 0

    @property
    def matches_moments(self) -> bool:
        """Whether the fit makes sure that its draws have the data's rates."""
        return (self.auto or self.is_tempered) and self.n_iter != 0

    def schedule(self, rate: float, n_epochs: int) -> Schedule:
        """Return a falling learning rate, given what ``"auto"`` is to mean."""
        return Schedule(
            rate=rate if isinstance(self.learning_rate, str) else self.learning_rate,
            n_epochs=n_epochs if isinstance(self.n_iter, str) else self.n_iter,
            falling=True,
        )

    def chains(self, usual: tuple[int, int], width: int) -> Wanted:
        """Return SML's chains, given the ``usual`` numbers, after checking that they would fit."""
        wanted = Wanted.read(self.n_chains, self.n_temperatures, usual)
        count, advice = max(map(math.prod, wanted)), "Lower n_chains or n_temperatures."
        self.require_memory(24 * count * padded(width), f"{count:,} chains", advice)
        return wanted

    def require_memory(self, n_bytes: int, size: str, advice: str) -> None:
        """Refuse a fit of some size, in words, if it would run out of memory."""
        require_memory(n_bytes, f"Fitting {self.name} with {size}", advice, self.device)


class Fit(NamedTuple, Generic[P]):
    """The end of a fit: what it found, and how it went."""

    parameters: P
    method: str
    solver: str
    losses: list[float]
    residual: float = 0.0  # L-BFGS's largest scaled gradient
    log_partition: float | None = None  # NCE's

    def with_parameters(self, parameters: Q) -> "Fit[Q]":
        """Return the same fit in other terms, such as a model's own in place of a solver's."""
        return Fit(
            parameters, self.method, self.solver, self.losses, self.residual, self.log_partition
        )
