"""Sparse precision matrices: at one penalty, or at the best on a path by EBIC, as in qgraph."""

from typing import NamedTuple

import numpy as np

from ...kernels import layout
from ...kernels.layout import Array
from ...kernels.solvers.active_set import WIDTH
from ...kernels.solvers.graphical import graphical_sweep
from ...messages import warn
from ...runtime.rows import slices

# The path falls from the least penalty that leaves no edge to this share of it.
_LEAST_SHARE = 0.01
_N_POINTS = 100
_CALL_WORK = 1 << 24


class Sparse(NamedTuple):
    """The maximum of ``log det K - trace(S @ K) - penalty * sum(penalty_factor * abs(K))``.

    The sum leaves out the diagonal.
    """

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
        self._factors = penalty_factor + np.diag(np.full(width, np.inf))
        self._max_iter, self._tol = max_iter, tol
        self._padded = layout.zeros(3 * width + 1, width, np.float64, WIDTH)
        self._correlation, self._covariance, self._slopes = (
            self._padded[k * width : (k + 1) * width, :width] for k in range(3)
        )
        self._correlation[:] = correlation
        self._covariance[:] = np.diag(correlation.diagonal())
        self._last = self.greatest = float((abs(correlation) / self._factors).max())

    def at(self, penalty: float) -> Sparse:
        """Return the optimum at a penalty."""
        width, target = self._width, self._correlation
        if penalty < self._last:  # this start is feasible, and so stays positive definite
            self._covariance[:] = target + penalty / self._last * (self._covariance - target)
        self._last = min(penalty, self._last)
        bounds = (penalty or np.finfo(float).tiny) * self._factors
        correlation, covariance, slopes = (
            self._padded[k * width : (k + 1) * width] for k in range(3)
        )
        scratch = self._padded[-1]
        parts = [(at.start, at.stop) for at in slices(width, max(1, _CALL_WORK // width**2))]
        change = penalty
        for _ in range(self._max_iter):
            inner_tol = max(change / 30, self._tol / 10)
            change = max(
                graphical_sweep(correlation, bounds, at, inner_tol, covariance, slopes, scratch)
                for at in parts
            )
            if change <= self._tol:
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
            cost = price * (self._factors[np.triu(point.precision, 1) != 0] ** 2).sum()
            return 2 * point.loss + cost, point.penalty

        penalties = self.greatest * np.geomspace(1 + 1e-12, _LEAST_SHARE, _N_POINTS)
        best = min(map(self.at, penalties.tolist()), key=score)
        if best.penalty == penalties[-1] and np.triu(best.precision, 1).any():
            warn(
                "EBIC chose the densest network on its path, so the true one may not be sparse, "
                "and the weakest edges may be false. Do not interpret them, or use l1=0 and "
                "bootstrap to test each edge."
            )
        return best
