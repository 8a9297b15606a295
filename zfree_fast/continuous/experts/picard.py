"""The likelihood of a small square product, by L-BFGS with Picard's preconditioner.

A step is taken to multiply the weights by I + E. If the sources s are independent, the Hessian in E
couples E[i, j] with E[j, i] alone, by the block [[h[i, j], 1], [1, h[j, i]]], where h[i, j] is the
mean of -g_i''(s_i) * s_j ** 2 (Ablin, Cardoso and Gramfort 2018). Starting L-BFGS from its inverse
halves the passes over the rows, and the rows stay in one layout, so a pass needs no preparing.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import lapack

from ...kernels.continuous.unmixing import add_source_sums, precondition
from ...kernels.layout import Array, empty, read_only, zeros
from ...kernels.maths.products import dense_affine
from ...methods.job import Fit, Job
from ...methods.optimisers import minimise_mean
from ...optim.full_batch import Descent
from ...runtime.blocking import Gradients, Sums
from ...runtime.rows import Rows
from .model import Experts

# A table with more cells is not copied, but read in blocks that the threads share.
_MOST_CELLS = 1 << 19
# Past this many features, the kernel's second product costs more than the saved passes.
_MOST_FEATURES = 48
# Each block of the Hessian is shifted until no eigenvalue is lower than this.
_LEAST_CURVATURE = 0.1


def suits(rows: Rows, job: Job) -> bool:
    """Return whether a fit is of the likelihood, on a small table in this process's memory."""
    is_small = rows.width <= _MOST_FEATURES and len(rows) * rows.width <= _MOST_CELLS
    return job.method == "likelihood" and is_small and not (job.device.is_gpu or rows.is_sharded)


def by_picard(rows: Rows, names: list[str], descent: Descent, job: Job) -> Fit[Array]:
    """Maximise the likelihood of some whitened rows."""
    family = SquareFamily(rows, names, descent.penalty.l2)
    descent = descent._replace(family=family, precondition=family.precondition)
    with np.errstate(all="ignore"):  # The line search backs away.
        return minimise_mean(family.mean, descent, job)


def padded_columns(rows: Rows, dtype: DTypeLike) -> tuple[Array, Array]:
    """Return the columns, and each row's share of the weight. The padding has no share."""
    everything, table = slice(0, len(rows)), zeros(rows.width + 1, len(rows), dtype)
    table[:-1, everything] = rows.take(everything).T
    table[-1, everything] = rows.shares(everything, rows.total_weight)
    return table[:-1], table[-1]


class SquareFamily:
    """A `Family` whose models are bare matrices, with the loss and the curvature on some rows."""

    def __init__(self, rows: Rows, names: list[str], l2: float) -> None:
        experts = Experts(names, smooth=True)
        self._shapes, self._gains = map(np.asarray, experts.potential)
        self._inverse_scales = experts.inverse_scales[:, None]
        self._to_sources = (self._inverse_scales / experts.inverse_scales) ** 2
        self._columns: Callable[..., tuple[Array, Array]] = cache(partial(padded_columns, rows))
        self._l2 = l2
        self.scales = np.ones(rows.width**2)
        # These are the weights and h at the latest point whose loss was finite.
        self._weights, self._bends = np.eye(rows.width), self._to_sources

    def model(self, point: Array, dtype: DTypeLike) -> tuple[Array, DTypeLike]:
        """Return the weights at a point, and the arithmetic."""
        return point.reshape(self._weights.shape), dtype

    def pull_back(self, gradients: Gradients) -> Array:
        """Return the weights' gradient as a point's."""
        return gradients[0].ravel()

    def mean(self, model: tuple[Array, DTypeLike]) -> Sums:
        """Return the mean of -log p, up to a constant, and its gradient."""
        weights, dtype = model
        slopes = self._inverse_scales * weights
        factors, pivots, _ = lapack.dgetrf(slopes)
        volume = np.log(abs(factors.diagonal())).sum()
        columns, shares = self._columns(dtype)
        pulls, bends = np.zeros((2, *weights.shape))
        # BLAS's rounding could depend on its threads.
        fields = empty(len(columns), len(shares), dtype)
        dense_affine(read_only(slopes, dtype), columns, np.zeros_like(shares), fields, len(shares))
        value = add_source_sums(self._shapes, self._gains, fields, columns, shares, pulls, bends)
        if not np.isfinite(loss := -float(value + volume)):
            return np.inf, (np.zeros_like(weights),)
        self._weights, self._bends = weights, -self._to_sources * bends
        return loss, (-self._inverse_scales * (pulls + lapack.dgetri(factors, pivots)[0].T),)

    def precondition(self, vector: Array) -> None:
        """Multiply a vector by the approximate inverse Hessian, in place."""
        weights, bends = self._weights, self._bends
        if self._l2:
            bends = bends + self._l2 * np.vecdot(weights, weights)
        precondition(weights, bends, _LEAST_CURVATURE, vector, np.empty_like(weights))
