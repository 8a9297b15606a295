"""What every model of whole rows shares."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.tables import read_weights
from ..engines.threads import Threads
from ..inference import annealing
from ..inference.population import Discrete, count_rates, typical_rates
from ..kernels.layout import Array
from . import feedback
from .arguments import whole
from .base import Estimator, LogPartition, generator

CHAINS = 256


class Annealing(NamedTuple):
    """How to estimate log Z, where that is needed."""

    n_chains: int = CHAINS
    n_steps: int | None = None
    rates: Array | None = None  # to start from

    @classmethod
    def read(cls, n_chains: int, n_temperatures: int | str) -> Self:
        """Check the arguments of ``log_partition``."""
        whole(2).check("n_chains", n_chains)
        whole(1).or_else("auto").check("n_temperatures", n_temperatures)
        return cls(int(n_chains), None if isinstance(n_temperatures, str) else int(n_temperatures))


class Known(NamedTuple):
    """A partition function, and digests of what it was computed from."""

    result: LogPartition
    parameters: bytes
    settings: bytes

    def is_of(self, arrays: tuple[Array, ...]) -> bool:
        """Return whether it is still the partition function of some parameters."""
        return self.parameters == digest(*arrays)

    def answers(self, settings: Annealing) -> bool:
        """Return whether it will do for some settings. Any result does for the defaults."""
        suitable = self.settings, digest(*Annealing())
        return self.result.method == "exact" or digest(*settings) in suitable


def digest(*values: Any) -> bytes:
    """Return a hash of some numbers and arrays."""
    state = hashlib.blake2b()
    for value in values:
        array = np.ascontiguousarray(value, np.float64)  # None is NaN
        state.update(repr(array.shape).encode() + array.data)
    return state.digest()


class Density(Estimator, ABC):
    """An estimator that reads tables, and scores their rows."""

    _rates: Array  # of each discrete unit or state, in the training data

    @abstractmethod
    def score_samples(self, X: Any) -> Array:
        """Return each row's score. Higher is better."""

    def score(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean of `score_samples`, weighted by ``sample_weight``. ``y`` is ignored."""
        scores = self.score_samples(X).astype(np.float64)
        return float(np.average(scores, weights=read_weights(sample_weight, len(scores))))

    def _remembered(
        self, arrays: tuple[Array, ...], settings: Annealing, find: Callable[[], LogPartition]
    ) -> LogPartition:
        """Return log Z for the parameters in ``arrays``, calling ``find`` unless it is known."""
        known: Known | None = getattr(self, "_known", None)
        if not (known and known.is_of(arrays) and known.answers(settings)):
            self._known = known = Known(find(), digest(*arrays), digest(*settings))
        feedback.check_log_partition(known.result)
        return known.result

    def _anneal(self, model: Discrete, settings: Annealing, engine: Threads) -> LogPartition:
        n_chains, n_steps, rates = settings
        rng = generator(self.random_state)
        rates = self._base_rates(model, engine, rng) if rates is None else rates
        run = annealing.estimate(model, rates, n_chains, n_steps, engine, rng)
        return LogPartition(run.value, run.stderr, "ais")

    def _base_rates(self, model: Discrete, engine: Threads, rng: np.random.Generator) -> Array:
        known = len(getattr(self, "_rates", ())) == count_rates(model)
        return self._rates if known else typical_rates(model, engine, rng)
