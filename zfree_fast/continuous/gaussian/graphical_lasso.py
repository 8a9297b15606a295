"""Sparse precision matrices: at one penalty, or at the best on a path by EBIC, as in qgraph."""

from typing import NamedTuple

import numpy as np

from ...kernels import layout
from ...kernels.layout import Array
from ...kernels.solvers.active_set import WIDTH
from ...kernels.solvers.graphical import graphical_sweep
from ...runtime.rows import slices

_N_POINTS, _LEAST_SHARE = 100, 0.01  # of the penalty that leaves no edge
_CALL_WORK = 1 << 24


class Sparse(NamedTuple):
    """The maximum of ``log det K - trace(S @ K) - penalty * sum(noise * abs(K))``, for i != j."""

    precision: Array
    penalty: float
    loss: float  # the first two terms, halved and negated
    residual: float  # the covariance's change in the last sweep


class GraphicalLasso:
    """A solver that starts each penalty from the last, which must be no smaller.

    ``penalty_factor`` is at least 1, and infinite for a pair that may have no edge.
    """

    def __init__(
        self, correlation: Array, penalty_factor: Array, max_iter: int, tol: float
    ) -> None:
        self._width = width = len(correlation)
        self._noise, self._limits = (
            penalty_factor + np.diag(np.full(width, np.inf)),
            (max_iter, tol),
        )
        self._padded = layout.zeros(3 * width + 1, width, np.float64, WIDTH)
        self._correlation, self._covariance, self._slopes = (
            self._padded[k * width : (k + 1) * width, :width] for k in range(3)
        )
        self._correlation[:], self._covariance[:] = correlation, np.diag(correlation.diagonal())
        self._last = self.greatest = float((abs(correlation) / self._noise).max())

    def at(self, penalty: float) -> Sparse:
        """Return the optimum."""
        width, (max_iter, tol), target = self._width, self._limits, self._correlation
        if penalty < self._last:  # this start is feasible, and so stays positive definite
            self._covariance[:] = target + penalty / self._last * (self._covariance - target)
        bounds, self._last = (
            (penalty or np.finfo(float).tiny) * self._noise,
            min(penalty, self._last),
        )
        correlation, *state = (self._padded[k * width : (k + 1) * width] for k in range(3))
        parts = [(at.start, at.stop) for at in slices(width, max(1, _CALL_WORK // width**2))]
        change = penalty
        for _ in range(max_iter):
            rest = max(change / 30, tol / 10), state[0], state[1], self._padded[-1]
            if (
                change := max(graphical_sweep(correlation, bounds, at, *rest) for at in parts)
            ) <= tol:
                break
        slopes = np.where(self._slopes.T != 0, self._slopes, 0)
        diagonal = 1 / (target.diagonal() - np.einsum("ij,ij->i", self._covariance, self._slopes))
        precision = diagonal[:, None] * (np.eye(width) - slopes)
        precision = (precision + precision.T) / 2
        loss = float((precision * target).sum() - np.linalg.slogdet(precision)[1]) / 2
        return Sparse(precision, penalty, loss, change)

    def by_ebic(self, n_rows: float, gamma: float) -> Sparse:
        """Return the point with the least EBIC, or of equals the one with the least penalty."""
        price = (np.log(n_rows) + 4 * gamma * np.log(self._width)) / n_rows

        def score(point: Sparse) -> tuple[float, float]:
            cost = price * (self._noise[np.triu(point.precision, 1) != 0] ** 2).sum()
            return 2 * point.loss + cost, point.penalty

        penalties = self.greatest * np.geomspace(1 + 1e-12, _LEAST_SHARE, _N_POINTS)
        return min(map(self.at, penalties.tolist()), key=score)
