"""A partition function: how to ask for one, when it still holds, and whether to trust it."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from ..kernels.layout import Array
from ..messages import warn
from ..runtime.rows import Rows
from .ais import MOST_STDERR

CHAINS = 256


class LogPartition(NamedTuple):
    """log Z, its standard error, and how it was found."""

    value: float
    stderr: float
    method: str


class Annealing(NamedTuple):
    """How to estimate log Z, where that is needed."""

    n_chains: int = CHAINS
    n_steps: int | None = None
    centres: Array | None = None  # rates to start from
    rows: Rows | None = None  # to anneal back from
    binding: bool = False  # whether these were asked for, so that no other result will do

    def digest(self) -> bytes:
        """Return a hash of the forward run's settings."""
        return digest(self.n_chains, self.n_steps, self.centres)


class Known(NamedTuple):
    """A partition function, and digests of what it was computed from."""

    result: LogPartition
    parameters: bytes
    settings: bytes

    def is_of(self, arrays: tuple[Array, ...]) -> bool:
        """Return whether it is still the partition function of some parameters."""
        return self.parameters == digest(*arrays)

    def answers(self, settings: Annealing) -> bool:
        """Return whether it will do for some settings."""
        is_exact = self.result.method == "exact"
        return is_exact or not settings.binding or settings.digest() == self.settings


def digest(*values: Any) -> bytes:
    """Return a hash of some numbers and arrays."""
    state = hashlib.blake2b()
    for value in values:
        array = np.ascontiguousarray(value, np.float64)  # None is NaN
        state.update(repr(array.shape).encode())
        state.update(array.data)
    return state.digest()


def shortfall(result: LogPartition, energies: Array) -> float:
    """Return how far some rows' own weights put log Z above an estimate, or 0 within its error."""
    if result.method == "exact":
        return 0.0
    gap = logsumexp(np.unique(-energies.round(2))) - result.value  # rows that differ are distinct
    return float(gap) if gap > 0.05 + 4 * result.stderr else 0.0


def check_log_partition(result: LogPartition) -> None:
    """Warn if a few chains carry the estimate, so that even its standard error is unsure."""
    if not result.stderr <= MOST_STDERR:
        warn(
            f"The estimate of log Z cannot be trusted: its standard error is {result.stderr:.2g}, "
            "and it is more likely too low than too high. Call log_partition with more "
            "n_temperatures or n_chains, and with typical data as X."
        )
