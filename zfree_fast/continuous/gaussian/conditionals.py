"""A Gaussian's missing values given the rest of their rows, for many patterns at once."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...inputs.missing import places_of
from ...kernels.layout import Array
from ...runtime.rows import slices

_BLOCK_CELLS = 1 << 21


class _Patterns(NamedTuple):
    """Rows that lack the same number of values."""

    rows: Array  # a column of their numbers
    columns: Array
    covariances: Array  # of each row's missing values


class Conditionals:
    """Centred, incomplete rows under a precision. ``means`` fills them with conditional means."""

    def __init__(self, values: Array, missing: Array, precision: Array) -> None:
        self._missing, self._precision = missing, precision
        self.means = np.where(missing, 0.0, values)
        self._pulls = self.means @ precision

    def _groups(self) -> Iterator[_Patterns]:
        """Yield the incomplete rows, and fill in their ``means``."""
        counts = np.bincount(places_of(self._missing)[0], minlength=len(self.means))
        for count in np.unique(counts[counts > 0]).tolist():
            chosen = np.flatnonzero(counts == count)
            for index in slices(len(chosen), max(1, _BLOCK_CELLS // count**2)):
                rows = chosen[index, None]
                columns = places_of(self._missing[chosen[index]])[1].reshape(-1, count)
                covariances = np.linalg.inv(self._precision[columns[:, :, None], columns[:, None]])
                pulls = self._pulls[rows, columns]
                self.means[rows, columns] = -np.einsum("nij,nj->ni", covariances, pulls)
                yield _Patterns(rows, columns, covariances)

    def expectations(self, weights: Array) -> tuple[Array, Array]:
        """Return ``means``, and the weighted sum of the rows' conditional covariances."""
        width = len(self._precision)
        spread = np.zeros(width**2)
        for rows, columns, covariances in self._groups():
            places = width * columns[:, :, None] + columns[:, None]
            terms = weights[rows, None] * covariances
            spread += np.bincount(places.ravel(), terms.ravel(), width**2)
        return self.means, spread.reshape(width, width)

    def draws(self, rng: np.random.Generator) -> Array:
        """Return the rows with a draw for each missing value."""
        noise = np.zeros_like(self.means)
        for rows, columns, covariances in self._groups():
            normal = rng.standard_normal(columns.shape)
            noise[rows, columns] = np.einsum("nij,nj->ni", np.linalg.cholesky(covariances), normal)
        return self.means + noise

    def energies(self) -> Array:
        """Return each row's -log of the integral of exp(-energy) over its missing values."""
        volumes = np.zeros(len(self.means))
        for rows, _, covariances in self._groups():
            volumes[rows[:, 0]] = np.linalg.slogdet(2 * math.pi * covariances)[1]
        return (np.einsum("ni,ni->n", self.means @ self._precision, self.means) - volumes) / 2
