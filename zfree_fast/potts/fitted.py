"""What a `Potts` holds once it is fitted."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..base.fitted import FittedDensity, Solved
from ..energy.states import Categories
from ..kernels.device import Device
from ..kernels.layout import Array
from ..mcmc.distribution import Distribution
from ..saving.schema import NUMBER, TEXT, probabilities, reals, saved
from ..saving.values import Record
from .columns import FittedColumns
from .model import from_tensors
from .parameters import read_potts


@dataclass(eq=False, repr=False)
class FittedPotts(FittedDensity[Distribution], Solved, FittedColumns):
    """Each column's states, and the parameters in their order."""

    l2_: float | None = saved(NUMBER, optional=True)
    positions_: Array = saved(reals("d"))
    focus_: str | None = saved(TEXT, nullable=True)
    fields_: Array = saved(reals("dq"))
    couplings_: Array = saved(reals("ddqq"))
    sequence_weights_: Array | None = saved(reals("n"), optional=True)
    marginals: Array | None = saved(probabilities("s"), "training_rates", of_training=True)
    centres: Array | None = saved(probabilities("ks"), "training_clusters", of_training=True)
    given_centres: Array | None = saved(probabilities("gs"), "given_clusters", optional=True)

    @classmethod
    def upgrade_version_1(cls, parts: Record, arguments: dict[str, Any]) -> None:
        """Supply no focus, and the penalty of sequences, which was the only default."""
        super().upgrade_version_1(parts, arguments)
        parts["focus_"] = None
        if "solver_" in parts:
            l2 = arguments.get("l2")
            parts["l2_"] = 0.4 * (parts["n_features_in_"] - 1) if l2 is None else l2

    def set_states(self, states: list[Array] | str, gaps: str = "state") -> None:
        """Record an alphabet, or each column's states, and number the columns from 1."""
        super().set_states(states, gaps)
        self.positions_ = np.arange(1, self.n_features_in_ + 1)

    def parameters(self) -> tuple[Any, ...]:
        """Return the values that fix the distribution."""
        return self.couplings_, self.fields_, self.sizes

    def build(self, reading: str | None, device: Device) -> Distribution:
        """Check the parameters, and return their distribution. ``reading`` is ``gaps``."""
        couplings, fields = read_potts(self.couplings_, self.fields_)
        sizes = self.checked_sizes("fields", fields.shape)
        return Distribution(
            build=partial(from_tensors, sizes),
            terms=(couplings, fields),
            states=Categories(sizes),
            coding=self.coding(reading),
            device=device,
            marginals=self.marginals,
            centres=self.centres,
            quick_gibbs=True,
        )
