"""Whether a fitted family is a density beyond the data's range, and what to do if it is not.

Only values of the statistics are at hand, so this is a search and no proof. It looks far from the
rows, and where the statistics stop being finite, for a place that would hold most of the mass.
"""

import math
from collections.abc import Callable

import numpy as np

from ...kernels.layout import Array
from ...messages import warn
from ...methods.job import Fit
from ...runtime.rows import Rows
from .domain import Domain
from .statistics import Statistics
from .support import Support

_MOST_ROWS = 1 << 11
_REACH = 1e4  # The search is this many standard deviations from the rows.
_DIRECTIONS, _PARENTS = 64, 8  # Each round tries so many, about the mean of the best few before.
_MOST_ROUNDS = 32
_HALVINGS = 44  # Bisection then ends within 1e-9 standard deviations of a boundary.
# Rows crowd against a face if their density there is over this, for a standard deviation of 1.
_CROWDED = 0.1
# A third of the rows nearest to a boundary lie within this share of their depth. A tail's do not.
_ABRUPT = 0.55
_FEWEST_ROWS = 500  # Among fewer rows, the end of a narrow cluster looks like a boundary.

Fitted = tuple[Domain, Fit[Array]]
Attempt = Callable[[Support | None], Fitted]  # This fits in a region, or else in the data's range.


class Tails:
    """A sample of the rows, whose range and grid are a ``box``, and the statistics around it."""

    def __init__(self, functions: Statistics, rows: Rows, box: Support) -> None:
        self._functions, self._box, self._rng = functions, box, np.random.default_rng(0)
        self._rows = rows.take(np.sort(rows.shuffled(self._rng, _MOST_ROWS)))
        centred = self._rows - self._rows.mean(axis=0)
        self._root = np.linalg.qr(centred, mode="r") / len(centred) ** 0.5
        scales = np.where(centred.any(axis=0), centred.std(axis=0), np.inf)
        self._whitening = np.linalg.pinv(self._root / scales) / scales[:, None]

    def fit_as_stated(self, attempt: Attempt, ends: Array) -> Fitted:
        """Return the fit between the low and high ``ends`` that a user stated."""
        domain, fit = attempt(self._box.widened(*ends))
        if self._leaks(fit.parameters, np.isinf(ends)):
            warn(
                "coef_ is not a density on the support, since its mass there is infinite. Narrow "
                "the support, or add a statistic that grows faster than the others."
            )
        return domain, fit

    def fit_by_guess(self, attempt: Attempt) -> Fitted:
        """Return the fit within the data's range, unless only that on all of space is a density."""
        box, (domain, fit) = self._box, attempt(None)
        is_open = box.high - box.low > 1.5 * box.steps  # A column of two values keeps to them.
        opened, reach = np.array([is_open, is_open]), np.where(is_open, np.inf, 0)
        if not self._leaks(fit.parameters, opened):
            return domain, fit
        wide_domain, wide_fit = attempt(box.widened(box.low - reach, box.high + reach))
        axes = np.kron([[1], [-1]], np.eye(len(is_open)))
        crowded, abrupt = (opened & each.reshape(2, -1) for each in self._ends(axes))
        if self._leaks(wide_fit.parameters, opened):  # The family needs a boundary.
            normals = (domain.support or domain.edges or box).normals
            if not self._leaks(fit.parameters, opened & ~crowded, normals[self._ends(normals)[0]]):
                return domain, fit
        elif not abrupt.any():
            return wide_domain, wide_fit
        warn(
            "coef_ is a density only within about the range of X, which was taken for the support. "
            "State the true one as support=(low, high), such as (-np.inf, np.inf) or (0, 1)."
        )
        return domain, fit

    def _ends(self, normals: Array) -> tuple[Array, Array]:
        """Return whether the rows crowd against each face, and whether they surely stop dead there.

        Rows that take few values across a face crowd against it, however rare the last value is.
        """
        depths = np.sort(self._rows @ normals.T, axis=0)
        count = math.isqrt(len(depths) - 1)
        near, band = depths[[count // 3, count]] - depths[0]
        are_few = np.count_nonzero(np.diff(depths, axis=0), axis=0) < count / 4
        crowded = are_few | (count / len(depths) * depths.std(axis=0) >= _CROWDED * band)
        return crowded, crowded & (near <= _ABRUPT * band) & (len(depths) >= _FEWEST_ROWS)

    @np.errstate(all="ignore")
    def _leaks(self, coef: Array, opened: Array, normals: Array | None = None) -> bool:
        """Say if mass escapes past the ``opened`` low and high ends, within any slanted faces."""
        logs = self._functions.call("statistics", self._rows) @ coef
        middle, steps = logs.argsort()[len(logs) // 2], self._box.steps
        start, width = self._rows[middle], len(steps)

        def heights(moves: Array) -> Array:
            """Return log p less a typical row's, or NaN outside the statistics' own domain."""
            moves = np.where(steps, steps * np.rint(moves / steps), moves).astype(start.dtype)
            try:
                values = self._functions.call("statistics", start + moves)
            except Exception:  # A lookup, for example, may refuse rows that are unlike the data.
                return np.full(len(moves), np.nan)
            return np.where(np.isfinite(values).all(axis=1), values @ coef - logs[middle], np.nan)

        tried = np.vstack([np.eye(width), -np.eye(width)])
        for number, spread in enumerate(np.geomspace(1, 0.1, min(4 * width - 3, _MOST_ROUNDS))):
            moves = np.where(np.where(tried < 0, *opened), tried, 0)
            lengths = np.linalg.norm(moves @ self._whitening, axis=1)
            kept = (lengths > 0) & (normals is None or (moves @ normals.T >= 0).all(axis=1))
            moves = _REACH * moves[kept] / lengths[kept, None]
            found = heights(moves) if len(moves) else np.empty(0)
            if (found > -math.log(_REACH)).any():
                return True
            if not number and _has_pole(heights, moves[np.isnan(found)]):
                return True
            parents = moves[np.argsort(-found)[: _PARENTS if number else 0]]
            changes = self._rng.standard_normal((_DIRECTIONS, len(self._root))) @ self._root
            tried = parents.sum(axis=0) / (_PARENTS * _REACH) + spread / width**0.5 * changes
        return False


def _has_pole(heights: Callable[[Array], Array], moves: Array) -> bool:
    """Say if the density has infinite mass where some moves leave the statistics' own domain."""
    if not len(moves):
        return False
    shares = np.zeros((len(moves), 1))
    for gap in 0.5 ** np.arange(1, _HALVINGS + 1):
        shares[~np.isnan(heights((shares + gap) * moves))] += gap
    return bool((heights(shares * moves) > -math.log(_REACH * gap)).any())
