"""A fitted pairwise model of bits, which is what `Ising` and `IsingLasso` hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ..base.fitted import FittedDensity, Solved
from ..energy.states import Bits
from ..inputs.codings import BitCoding
from ..inputs.levels import Levels, by_column, check_levels, is_spin
from ..kernels.device import Device
from ..kernels.layout import Array
from ..mcmc.distribution import Distribution
from ..saving.schema import NUMBER, Kind, Sizes, check_shape, plain, probabilities, reals, saved
from .model import from_matrix
from .parameters import read_ising


def _read_couplings(name: str, value: Any, sizes: Sizes) -> Any:
    if not sparse.issparse(value):
        return reals("dd").read(name, value, sizes)
    check_shape(name, value.shape, "dd", sizes)
    return value


def _read_levels(_name: str, value: Any, sizes: Sizes) -> Levels:
    by_column(levels := check_levels(value), sizes["d"])
    return levels


@dataclass(eq=False, repr=False)
class FittedPairwise(FittedDensity[Distribution]):
    """log p(x) = ``fields_ @ x + x @ couplings_ @ x / 2`` - log Z, for x in the ``coding_``."""

    fields_: Array = saved(reals("d"))
    couplings_: Any = saved(Kind(_read_couplings))
    levels_: Levels = saved(Kind(_read_levels))
    coding_: str = saved(plain(lambda value: value in ("binary", "spin"), "'binary' or 'spin'"))
    marginals: Array | None = saved(probabilities("d"), "training_rates", of_training=True)
    centres: Array | None = saved(probabilities("kd"), "training_clusters", of_training=True)
    given_centres: Array | None = saved(probabilities("gd"), "given_clusters", optional=True)

    def set_levels(self, levels: Levels) -> None:
        """Record the data's two values, which decide the coding."""
        self.levels_ = levels
        self.coding_ = "spin" if is_spin(levels) else "binary"

    def parameters(self) -> tuple[Any, ...]:
        """Return the values that fix the distribution."""
        return self.couplings_, self.fields_, self.coding_

    def build(self, reading: float | None, device: Device) -> Distribution:
        """Return the model in 0/1 coding, which is the kernels'. ``reading`` is ``binarize``."""
        couplings, fields = read_ising(self.couplings_, self.fields_)
        offset = 0.0
        if self.coding_ == "spin":
            offset = float(np.sum(self.fields_) - np.sum(self.couplings_) / 2)  # Every spin is -1.
            couplings, fields = 4 * couplings, 2 * (fields - couplings.sum(axis=1))
        return Distribution(
            build=from_matrix,
            terms=(couplings, fields),
            states=Bits(len(fields)),
            coding=BitCoding(self.levels_, reading),
            device=device,
            marginals=self.marginals,
            centres=self.centres,
            offset=offset,
        )

    def network(self) -> Any:
        """Return the checked couplings, dense or sparse."""
        return read_ising(self.couplings_, self.fields_)[0]

    def left_out(self) -> Array:
        """Return a mask of the columns that were constant."""
        return np.isin(np.asarray(self.marginals), (0, 1))


@dataclass(eq=False, repr=False)
class FittedIsing(FittedPairwise, Solved):
    """A pairwise model of bits, with a record of the method that fitted it."""

    l2_: float | None = saved(NUMBER, optional=True)
