"""What engines, objectives and solvers may ask of a model."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

from numpy.typing import DTypeLike

from ..kernels.devices import Device
from ..kernels.layout import Array
from ..kernels.tempering import Chains, Path

Gradients = tuple[Array, ...]  # laid out as the model finds best; its `Family` reads them
Sums = tuple[float, Gradients]
Backward = Callable[[Array], Gradients]  # from the rows' weights to their weighted sum's gradient
Subsets = list[Array]  # of the variables: for each size, a matrix with a subset in each row
M_co = TypeVar("M_co", covariant=True)

CALL_WORK = 1 << 31  # multiplications in one call of a kernel, so that Ctrl-C is answered


class Blocking(NamedTuple):
    """How many rows suit one call."""

    least: int  # fewer cost more to hand to a thread than to compute
    most: int  # more spill out of cache, or hold up Ctrl-C
    multiple: int

    def on(self, device: Device, row_cells: int, row_work: int) -> "Blocking":
        """Return this for the CPU. A GPU wants as many rows as memory and Ctrl-C allow."""
        most = max(64, min((1 << 26) // row_cells, (1 << 37) // row_work, 1 << 16))
        return Blocking(most, most, multiple=64) if device.is_gpu else self

    def with_companions(self, count: int) -> "Blocking":
        """Return this for rows that each bring ``count`` more."""
        least, most = (max(1, rows // (count + 1)) for rows in self[:2])
        return Blocking(least, most, self.multiple)


class Energy(Protocol):
    """A model at fixed parameters. A block is a dense array of rows, of any dtype and layout.

    Blocks, weights and results are on the model's device.
    """

    width: int
    row_work: int  # about the multiplications in one row's energy or sweep
    device: Device

    @property
    def blocking(self) -> Blocking:
        """The block sizes that its kernels want."""

    def energy(self, block: Array) -> Array:
        """Return each row's -log of the unnormalised probability."""

    def energy_gradient(self, block: Array, weights: Array) -> Gradients:
        """Return the gradient of the weighted sum of energies."""

    def linearised(self, block: Array) -> tuple[Array, Backward]:
        """Return `energy`, and `energy_gradient` as a function of the weights, to call once."""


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


class Model(Markov, Protocol):
    """A model of bits."""

    n_hidden: int  # bits that the energy has summed out

    def temper(self, block: Array, free: Array, path: Path) -> Chains:
        """Return chains that have taken a path from these rows, with only ``free`` bits drawn."""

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

    def frozen(self) -> "Model":
        """Return a model that a solver's later steps leave alone."""

    def narrowest(self) -> "Model":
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
