"""What objectives, solvers and inference may ask of a model."""

from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import DTypeLike

from ..kernels.bits.exchange import Temperatures
from ..kernels.bits.tempering import Chains, Path
from ..kernels.device import Device
from ..kernels.layout import Array
from ..runtime.blocking import CALL_WORK, Blocking, Blockwise, Gradients, Sums
from ..runtime.threads import Threads
from .states import States

# This takes the rows' weights to the gradient of the weighted sum of their energies.
Backward = Callable[[Array], Gradients]
Subsets = list[Array]  # For each size, a matrix has a subset of the variables in each row.
M_co = TypeVar("M_co", covariant=True)


class Energy(Blockwise, Protocol):
    """A model at fixed parameters. Blocks, weights and results are on its device."""

    width: int
    row_work: int  # about the multiplications in one row's energy or sweep
    device: Device

    def linearised(self, block: Array) -> tuple[Array, Backward]:
        """Return `energy`, and `energy_gradient` as a function of the weights, to call once."""

    def energy(self, block: Array) -> Array:
        """Return each row's -log of the unnormalised probability."""
        return self.linearised(block)[0]

    def energy_gradient(self, block: Array, weights: Array) -> Gradients:
        """Return the gradient of the weighted sum of energies."""
        return self.linearised(block)[1](weights)


class Markov(Energy, Protocol):
    """A model with a Gibbs sampler."""

    def gibbs(self, block: Array, key: int, n_steps: int, first: int) -> Array:
        """Return the chains, numbered from ``first``, after ``n_steps`` sweeps."""


class Smooth(Energy, Protocol):
    """A model of real rows."""

    def derivatives(self, block: Array) -> tuple[Array, Array]:
        """Return each row's gradient and Laplacian of log p."""


class ScoreMatched(Smooth, Protocol):
    """A model of real rows whose score matching has no closed form."""

    def score_matching_sums(self, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of |gradient| ** 2 / 2 + Laplacian, and its own gradient."""


class Normalised(Energy, Protocol):
    """A model whose partition function has a closed form."""

    @property
    def log_partition_sums(self) -> Sums:
        """Log Z up to a constant, and its gradient by as many parameters as it involves."""


class Enumeration(Protocol):
    """The weight of every state."""

    def log_partition(self) -> float:
        """Return log Z."""

    def draw(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return independent draws."""


class DiscreteModel(Blockwise, Protocol):
    """A model of bits or categories, with all that inference asks of one."""

    width: int
    row_work: int
    device: Device
    dtype: np.dtype[Any]
    n_hidden: int  # bits that the energy has summed out
    chain_group: int  # the fewest chains that make good use of a call

    @property
    def states(self) -> States:
        """What its rows can be."""

    def site_losses(self, block: Array) -> Array:
        """Return each row's sum of -log p(a column's state | the rest)."""

    def gibbs(self, block: Array, key: int, n_steps: int, first: int) -> Array:
        """Return the chains, numbered from ``first``, after ``n_steps`` sweeps."""

    def temper(self, block: Array, free: Array, path: Path) -> Chains:
        """Return chains that took a path from these rows, with only ``free`` columns drawn."""

    def given(self, row: Array, free: Array) -> "DiscreteModel":
        """Return the model of a row's ``free`` columns, given its others. Both are on the host."""

    def mean_field(self, marginals: Array) -> Array:
        """Return a base of `Path` for each row of marginals. Both arrays are on the host."""

    def seeds(self, most: int) -> Array:
        """Return up to so many rows of marginals, on the host, near which it may have modes."""

    def enumeration(self, engine: Threads, /) -> Enumeration:
        """Return the weights of all the states, which must be few."""


@runtime_checkable
class Completing(Protocol):
    """A model that scores a row's completions from its missing columns alone, on the host.

    ``completed`` is rows by completions by columns, and varies only where ``free`` is true.
    """

    def completed_energies(self, completed: Array, free: Array) -> Array:
        """Return each completion's energy."""

    def observed_losses(self, completed: Array, free: Array, log_shares: Array) -> Array:
        """Return each observed cell's -log p(its value | the row's other observed values)."""


class ChainModel(DiscreteModel, Protocol):
    """A model of bits or categories, with all that SML and its checks ask of one."""

    def exchange(self, states: Array, temperatures: Temperatures) -> Array:
        """Step replicas in place, and return how often each chain's coldest pair has swapped.

        ``states`` is chains by temperatures by padded units: the hidden ones, if there are any.
        """


class BinaryModel(ChainModel, Markov, Protocol):
    """A model of bits."""

    def log_odds(self, block: Array) -> Array:
        """Return each bit's log-odds of being on, given the rest of its row."""

    def flip_losses(self, link: int, block: Array) -> Array:
        """Return each row's sum of ``link`` over its bit flips."""

    def flip_sums(self, link: int, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of `flip_losses`, and its gradient."""

    def subset_losses(self, subsets: Subsets, block: Array) -> Array:
        """Return each row's sum of -log p(a subset's bits | the rest)."""

    def subset_sums(self, subsets: Subsets, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of `subset_losses`, and its gradient."""

    def tilted(self, shift: Array) -> Self:
        """Return the model with a vector added to the visible biases."""

    def frozen(self) -> "BinaryModel":
        """Return a model that a solver's later steps leave alone."""

    def narrowest(self) -> "BinaryModel":
        """Return the marginal over the fewest bits, which has the same partition function."""

    def visible_means(self, block: Array) -> Array:
        """Return each bit's probability of being on, given states of `narrowest`."""


class Family(Protocol[M_co]):
    """Models indexed by one flat vector, in coordinates where the curvature is about 1.

    The vector starts with the penalised parameters, each divided by its entry of ``scales``.
    """

    scales: Array

    def model(self, point: Array, dtype: DTypeLike) -> M_co:
        """Return the model at a point."""

    def pull_back(self, gradients: Gradients) -> Array:
        """Return a model's gradient in these coordinates."""


def subset_blocking(model: BinaryModel, subsets: Subsets) -> Blocking:
    """Return a model's own block sizes, lowered for the work on some subsets' states."""
    if model.device.is_gpu:
        return model.blocking
    n_states = sum(len(each) << each.shape[1] for each in subsets)
    work = model.row_work + 4 * n_states * (1 + 2 * model.n_hidden)
    multiple = max(16, model.blocking.multiple)
    most = max(multiple, min(model.blocking.most, 1024, CALL_WORK // work))
    return Blocking(max(multiple, (1 << 22) // work), most, multiple)
