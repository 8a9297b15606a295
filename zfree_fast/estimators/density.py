"""What every model of whole rows shares."""

import hashlib
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..data.tables import read_weights
from ..kernels.layout import Array
from .base import Estimator, LogPartition


class Known(NamedTuple):
    """A partition function, and digests of what it was computed from."""

    result: LogPartition
    parameters: bytes
    settings: bytes

    def is_of(self, arrays: tuple[Array, ...]) -> bool:
        """Return whether it is still the partition function of some parameters."""
        return self.parameters == digest(*arrays)


def digest(*values: Any) -> bytes:
    """Return a hash of some numbers and arrays."""
    state = hashlib.blake2b()
    for value in values:
        array = np.ascontiguousarray(value, np.float64)  # None is NaN
        state.update(repr(array.shape).encode() + array.data)
    return state.digest()


class Density(Estimator, ABC):
    """An estimator that reads tables, and scores their rows."""

    @abstractmethod
    def score_samples(self, X: Any) -> Array:
        """Return each row's score. Higher is better."""

    def score(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean of `score_samples`, weighted by ``sample_weight``. ``y`` is ignored."""
        scores = self.score_samples(X).astype(np.float64)
        return float(np.average(scores, weights=read_weights(sample_weight, len(scores))))
