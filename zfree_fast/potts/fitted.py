"""What a `Potts` holds once it is fitted."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..base.fitted import FittedDensity, Solved
from ..energy.states import Categories
from ..inputs import sequences
from ..inputs.categories import MISSING
from ..inputs.codings import CategoryCoding
from ..kernels.device import Device
from ..kernels.layout import Array
from ..mcmc.distribution import Distribution
from ..saving import schema
from ..saving.schema import NUMBER, TEXT, Kind, Sizes, probabilities, reals, saved
from ..saving.values import Record
from .model import from_tensors
from .parameters import read_potts


def _read_categories(name: str, value: Any, sizes: Sizes) -> list[Array]:
    """Check each column's states. The most in a column is q, and their total is s."""
    schema.check_shape(name, (len(value),), "d", sizes)
    states = [schema.labels("q").read(name, each, {}) for each in value]
    sizes["q"], sizes["s"] = max(map(len, states)), sum(map(len, states))
    if sizes["q"] > MISSING:
        raise ValueError(f"{name} gives a column more than {MISSING} states.")
    return states


@dataclass(eq=False, repr=False)
class FittedPotts(FittedDensity[Distribution], Solved):
    """Each column's states, and the parameters in their order."""

    l2_: float | None = saved(NUMBER, optional=True)
    categories_: list[Array] = saved(Kind(_read_categories))
    alphabet_: str | None = saved(TEXT, nullable=True)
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

    @property
    def sizes(self) -> Array:
        """The number of states of each column."""
        return np.fromiter(map(len, self.categories_), np.int64)

    @property
    def present(self) -> Array:
        """A mask of the entries of ``fields_`` that are states of their column."""
        sizes = self.sizes
        return np.arange(sizes.max()) < sizes[:, None]

    def set_states(self, states: list[Array] | str, gaps: str) -> None:
        """Record an alphabet, or each column's states."""
        self.positions_ = np.arange(1, self.n_features_in_ + 1)
        if isinstance(states, str):
            if gaps == "ignore":
                states = states.replace(sequences.gap_of(states), "")
            self.alphabet_, states = states, [np.array(list(states)) for _ in self.positions_]
        self.categories_ = states

    def coding(self, gaps: str | None) -> CategoryCoding:
        """Return the map between tables and codes, given the argument ``gaps``."""
        lacks_gap = not sequences.gap_of(self.alphabet_ or sequences.GAP)
        return CategoryCoding(self.categories_, self.alphabet_, gaps == "ignore" and lacks_gap)

    def parameters(self) -> tuple[Any, ...]:
        """Return the values that fix the distribution."""
        return self.couplings_, self.fields_, self.sizes

    def build(self, reading: str | None, device: Device) -> Distribution:
        """Check the parameters, and return their distribution. ``reading`` is ``gaps``."""
        couplings, fields = read_potts(self.couplings_, self.fields_)
        sizes = self.sizes
        suits_alphabet = self.alphabet_ is None or set(sizes) == {len(self.alphabet_)}
        if fields.shape != (len(sizes), max(sizes)) or not min(sizes) or not suits_alphabet:
            raise ValueError(
                f"fields has shape {fields.shape}, but the categories or the alphabet are for "
                f"{len(sizes)} columns with up to {max(sizes)} states."
            )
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
