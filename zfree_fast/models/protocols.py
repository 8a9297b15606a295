"""What engines, objectives and solvers may ask of a model."""

from typing import NamedTuple, Protocol

from numpy.typing import DTypeLike

from ..kernels.devices import Device
from ..kernels.layout import Array

Gradients = tuple[Array, ...]  # laid out as the model finds best; its `Family` reads them
Sums = tuple[float, Gradients]


class Blocking(NamedTuple):
    """How many rows suit one call."""

    least: int  # fewer cost more to hand to a thread than to compute
    most: int  # more spill out of cache, or hold up Ctrl-C
    multiple: int

    def on(self, device: Device, row_cells: int, row_work: int) -> "Blocking":
        """Return this for the CPU. A GPU wants as many rows as memory and Ctrl-C allow."""
        most = max(64, min((1 << 26) // row_cells, (1 << 37) // row_work, 1 << 16))
        return Blocking(most, most, multiple=64) if device.is_gpu else self


class Model(Protocol):
    """A model at fixed parameters. A block is a dense array of rows, of any dtype and layout.

    Blocks, weights and results are on the model's device.
    """

    width: int

    @property
    def blocking(self) -> Blocking:
        """The block sizes that its kernels want."""

    def energy(self, block: Array) -> Array:
        """Return each row's -log of the unnormalised probability."""

    def energy_gradient(self, block: Array, weights: Array) -> Gradients:
        """Return the gradient of the weighted sum of energies."""

    def gibbs(self, block: Array, key: int, n_steps: int, first: int) -> Array:
        """Return the chains, numbered from ``first``, after ``n_steps`` sweeps."""

    def flip_losses(self, link: int, block: Array) -> Array:
        """Return each row's sum of ``link`` over its bit flips."""

    def flip_sums(self, link: int, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of `flip_losses`, and its gradient."""


class Family(Protocol):
    """Models indexed by one flat vector, in coordinates where the curvature is about 1.

    The vector starts with the penalised parameters, each divided by its entry of ``scales``.
    """

    scales: Array

    def model(self, point: Array, dtype: DTypeLike) -> Model:
        """Return the model at a point."""

    def pull_back(self, gradients: Gradients) -> Array:
        """Return a model's gradient in these coordinates."""
