"""Draws in proportion to counts that keep changing, at a cost that follows the changes."""

from typing import NamedTuple

import numpy as np

from ..kernels.layout import Array

_BLOCK = 32  # A draw picks a block of so many ids, and then one of them.


class Masses(NamedTuple):
    """An id's mass is ``((count + offset) / scale) ** power``, and never quite zero."""

    offset: float = 0.0
    scale: float = 1.0
    power: float = 1.0

    def of(self, counts: Array) -> Array:
        """Return the masses of some counts."""
        masses = ((counts + self.offset) / self.scale) ** self.power
        return np.maximum(masses, np.finfo(np.float64).tiny)


class Tally:
    """The total mass of each block of ids.

    A block's total depends on nothing but its counts. So a tally that follows an ``earlier`` one
    has the same bits as one made anew, as it is after a model is loaded.
    """

    def __init__(self, counts: Array, masses: Masses, earlier: "Tally | None") -> None:
        self._counts, self.masses = counts, masses
        self.changed = np.empty(0, np.int64)  # The owner notes here the ids that it counts later.
        if earlier and earlier.masses == masses:
            self._totals: Array = earlier._totals.copy()
            blocks = np.unique(earlier.changed // _BLOCK)
        else:
            self._totals = np.empty(-(-len(counts) // _BLOCK))
            blocks = np.arange(len(self._totals))
        self._totals[blocks] = self._masses_in(blocks).sum(axis=1)
        self.total = float(self._totals.sum())

    def _masses_in(self, blocks: Array) -> Array:
        ids = _BLOCK * blocks[:, None] + np.arange(_BLOCK)
        return self.masses.of(self._counts.take(ids, mode="clip")) * (ids < len(self._counts))

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Return a systematic sample of the ids, in ascending order."""
        ends = self._totals.cumsum()
        points = (np.arange(n_draws) + rng.random()) * (ends[-1] / n_draws)
        blocks = ends[:-1].searchsorted(points, side="right")
        within = points - (ends[blocks] - self._totals[blocks])
        passed = (self._masses_in(blocks).cumsum(axis=1)[:, :-1] <= within[:, None]).sum(axis=1)
        return np.minimum(_BLOCK * blocks + passed, len(self._counts) - 1)
