"""The moments of real rows, and the coordinates in which they are fitted."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..inputs.labels import Labels, by_label
from ..inputs.masks import unmasked
from ..inputs.real import GREATEST, ROUNDING, as_float64
from ..inputs.tables import Table
from ..kernels.layout import Array
from ..runtime.rows import Rows

_FIRST_ROWS = 8  # These are enough to show that most real tables are not binary.


def read_noise_std(noise_std: Any, width: int, names: Labels = None) -> Array:
    """Return one positive value a feature. Any labels are matched to the columns."""
    values = np.asarray(unmasked(by_label(noise_std, names, "noise_std")))
    if values.dtype.kind not in "iuf" or values.shape not in ((), (width,)):
        raise ValueError(
            f"noise_std must be a number, or one for each of the {width} features, not "
            f"{noise_std!r}."
        )
    if not ((values > 0) & (values < GREATEST)).all():
        raise ValueError(
            f"noise_std must be finite and above 0, not {noise_std!r}. To fit without noise, use "
            "method='score_matching'."
        )
    return np.full(width, values, np.float64)


@dataclass(frozen=True)
class Frame:
    """The coordinates z = (x - location) / scales @ axes / spreads, or without the last two."""

    location: Array
    scales: Array
    spreads: Array
    axes: Array | None = None

    @property
    def log_volume(self) -> float:
        """The log of the Jacobian of x by z."""
        return float(np.log(self.scales).sum() + np.log(self.spreads).sum())

    def steps(self, moves: Array) -> Array:
        """Return the change in z for some changes in x."""
        moves = moves / self.scales
        return moves if self.axes is None else moves @ self.axes / self.spreads

    def inward(self, block: Array) -> Array:
        """Return the coordinates z of some rows x."""
        return self.steps(as_float64(block) - self.location)

    def outward(self, block: Array) -> Array:
        """Return the rows x at some coordinates z."""
        turned = block if self.axes is None else block * self.spreads @ self.axes.T
        return turned * self.scales + self.location

    def slopes(self, weights: Array) -> Array:
        """Return the rows w' for which w' @ (x - location) is ``weights @ z``."""
        turned = weights if self.axes is None else weights / self.spreads @ self.axes.T
        return turned / self.scales

    def unturned(self, values: Array) -> Array:
        """Return z for whitened rows along the features' own axes.

        Rounding can flip or mix the principal axes, so anything random is drawn along the others.
        """
        return values if self.axes is None else values @ self.axes

    def view(self, rows: Rows) -> Rows:
        """Return the rows in these coordinates."""
        return replace(rows, decode=self.inward).held()


def _together(first: Array | None, second: Array | None) -> Array | None:
    """Return each column's least and greatest value in two blocks, or None if it has a third."""
    if first is None or second is None:
        return None
    block = np.concatenate([first, second])
    ends = np.stack([block.min(axis=0), block.max(axis=0)])
    return ends if ((block == ends[0]) | (block == ends[1])).all() else None


def _two_values(rows: Rows) -> Array | None:
    """Return each column's least and greatest value, or None if any column has a third."""
    first = rows.take(slice(_FIRST_ROWS))
    if any(len(set(column)) > 2 for column in first.T.tolist()):
        return None
    ends: Array | None = first
    for index in rows.chunks():
        if (ends := _together(ends, rows.take(index))) is None:
            break
    return ends


def _first_two_powers(block: Array, shares: Array) -> Array:
    return np.array([shares @ block, shares @ np.square(block, out=block)])


def _products(block: Array, shares: Array) -> Array:
    if shares.min() == shares.max():
        return shares[0] * (block.T @ block)
    block *= np.sqrt(shares)[:, None]
    return block.T @ block


class Moments:
    """The weighted mean, standard deviations and correlations of some rows, in float64."""

    def __init__(self, rows: Rows) -> None:
        # The heaviest of n rows is within sqrt(n) deviations of the mean, so little cancels.
        heaviest = 0 if rows.weights is None else int(rows.weights.argmax())
        self._rows, self.mean = rows, rows.take(slice(heaviest, heaviest + 1))[0]
        gaps, squares = self._average(_first_two_powers)
        self.mean = self.mean + gaps
        self.scales = np.sqrt(np.maximum(squares - gaps**2, 0))

    @classmethod
    def known(cls, rows: Rows, mean: Array, covariance: Array) -> Self:
        """Return moments that were found another way, for rows that only stand in for the data."""
        moments = cls(rows)
        moments.mean, moments.scales = mean, covariance.diagonal() ** 0.5
        moments.correlation = covariance / np.outer(moments.scales, moments.scales)
        return moments

    def _average(self, term: Callable[[Array, Array], Array]) -> Array:
        """Add up a function of centred blocks, and of their rows' shares of the weight."""
        mean = self.mean
        count, total = len(self._rows), self._rows.total_weight

        def part(own: Rows) -> Any:
            return sum(
                term(own.take(index) - mean, own.shares(index, total / count) / count)
                for index in own.chunks()
            )

        return self._rows.reduce(part)

    @cached_property
    def constant(self) -> Array:
        """A mask of the columns that vary by no more than their rounding."""
        return self.scales <= np.maximum(ROUNDING / 8 * abs(self.mean), 1 / GREATEST)

    @cached_property
    def correlation(self) -> Array:
        """The correlation matrix, with zeros for a constant column."""
        scales = np.where(self.constant, np.inf, self.scales)
        return self._average(_products) / np.outer(scales, scales)

    @cached_property
    def spectrum(self) -> tuple[Array, Array]:
        """The correlation's eigenvalues, rising, and eigenvectors."""
        return np.linalg.eigh(self.correlation)

    @property
    def flat(self) -> Array:
        """A mask of the eigenvalues that are zero to within rounding."""
        return self.spectrum[0] <= ROUNDING * self.spectrum[0][-1] * math.sqrt(len(self.mean))

    @property
    def is_wide(self) -> bool:
        """Whether the rows are too few to span the columns."""
        return self._rows.n_counted <= len(self.mean)

    def looks_binary(self) -> bool:
        """Return whether no column has a third value."""
        return self._rows.reduce(_two_values, combine=_together) is not None

    def check(self, table: Table, *, singular: bool = False) -> None:
        """Raise if the rows have no density. A penalty makes up for a ``singular`` covariance."""
        if len(self._rows) == 1:
            raise ValueError("X has 1 sample of positive weight, and a density needs more rows.")
        if self.constant.any():
            raise ValueError(
                "Some columns of X are constant to float64 precision, so they have no density: "
                f"{table.listing(np.flatnonzero(self.constant))}. Drop them."
            )
        if not singular and not self.is_wide and self.flat.any():
            loadings = np.linalg.norm(self.spectrum[1][:, self.flat], axis=1)
            raise ValueError(
                "Some columns of X are collinear to float64 precision, so they have no joint "
                f"density: {table.listing(np.flatnonzero(loadings > 1e-6 * loadings.max()))}. "
                f"Drop {self.flat.sum()} of them, or reduce the table with PCA."
            )

    def smoothed(self, noise_std: Array | float) -> Array:
        """Return the covariance of the standardised rows with independent noise added."""
        return self.correlation + np.diag((noise_std / self.scales) ** 2)

    def standardised(self) -> Frame:
        """Return coordinates in which each column has mean 0 and variance 1."""
        return Frame(self.mean, self.scales, np.ones(len(self.mean)))

    def require_rank(self, remedy: str = "") -> None:
        """Raise if the rows are too few for their covariance to have an inverse."""
        if self.is_wide:
            raise ValueError(
                f"X has {self._rows.n_counted} rows and {len(self.mean)} columns, so its columns "
                f"are collinear and its covariance is singular. Pass more rows than "
                f"columns{remedy}."
            )

    def whitened(self, noise_std: Array | None = None) -> Frame:
        """Return coordinates in which the rows, with any noise added, are uncorrelated too.

        A direction in which they do not vary at all keeps the columns' own scale.
        """
        if noise_std is None:
            variances, axes = np.where(self.flat, 1, self.spectrum[0]), self.spectrum[1]
        else:
            variances, axes = np.linalg.eigh(self.smoothed(noise_std))
        return Frame(self.mean, self.scales, np.sqrt(np.maximum(variances, ROUNDING)), axes)
