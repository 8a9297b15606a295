"""The fields that give a small Ising model some marginals exactly.

Its states' weights form a table, with half of the bits along each side. A change of fields only
scales the rows and the columns, so the new marginals take two products of the table with a vector.
"""

from itertools import islice

import numpy as np

from ..kernels.layout import Array
from ..optim.lbfgs import dot, lbfgs
from ..optim.vectors import Vectors
from ..runtime.rows import to_bits
from ..runtime.threads import Threads

MOST_BITS = 22
_MOST_TABLES = 20
_MOST_ITERATIONS = 200  # L-BFGS takes at most so many on each table.
_TOLERANCE = 1e-3  # This is the error allowed in a marginal, in standard deviations of its bit.
_LOG_WEIGHT_RANGE = 40  # Lighter states are raised to it, so that products stay within float32.
_SAFE_SHIFT = 10  # That floor cannot matter while the fields move by less than this in all.


def exact_fields(couplings: Array, start: Array, marginals: Array, sample: Array) -> Array:
    """Return the fields of greatest likelihood. ``marginals`` are strictly between 0 and 1.

    The covariance of a ``sample`` of the rows is about the curvature, and so shortens the search.
    """
    half, centred = len(marginals) // 2, sample - marginals
    sides = [to_bits(np.arange(1 << n), n).astype(float) for n in (half, len(marginals) - half)]
    covariance = np.einsum("ni,nj->ij", centred, centred) / len(sample)
    curvature = 0.9 * covariance + np.diag(0.1 * marginals * (1 - marginals))
    axes = np.linalg.inv(np.linalg.cholesky(curvature))
    for _ in range(_MOST_TABLES):
        shift = _best_shift(_weights(couplings, start, *sides), sides, marginals, axes)
        start = start + shift
        if abs(shift).sum() < _SAFE_SHIFT:
            break
    return start


def _best_shift(table: Array, sides: list[Array], marginals: Array, axes: Array) -> Array:
    """Return the change of fields that gives a table some marginals, searching along some axes."""
    half = sides[0].shape[1]

    def function(point: Array) -> tuple[float, Array]:
        shift = _times(axes.T, point)
        tilts = _times(sides[0], shift[:half]), _times(sides[1], shift[half:])
        down, across = (np.exp(tilt - tilt.max(), dtype=np.float32) for tilt in tilts)
        masses = down * _times(table, across), across * _times(table.T, down)
        total = masses[0].sum(dtype=float)
        own = np.concatenate([_times(s.T, m) for s, m in zip(sides, masses, strict=True)]) / total
        loss = np.log(total) + tilts[0].max() + tilts[1].max() - dot(marginals, shift)
        return loss, _times(axes, own - marginals)

    kernels = Vectors(len(marginals), Threads(1))
    iterates = lbfgs(function, np.zeros(len(marginals)), np.empty(0), 1e-6, kernels)
    for here in islice(iterates, _MOST_ITERATIONS):
        if here.residual < _TOLERANCE:
            break
    return _times(axes.T, here.point)


def _weights(couplings: Array, fields: Array, first: Array, second: Array) -> Array:
    """Return each state's weight over the greatest, indexed by the two halves of its bits."""
    half, logs = first.shape[1], np.empty((len(first), len(second)), np.float32)
    upper = np.triu(couplings, 1) + np.diag(fields)
    logs[0] = _quadratic(second, upper[half:, half:])
    for bit in range(half):
        pull = _times(second, couplings[bit, half:]).astype(np.float32)
        np.add(logs[: 1 << bit], pull, out=logs[1 << bit : 2 << bit])
    own = _quadratic(first, upper[:half, :half])
    logs += (own - (own + logs.max(axis=1)).max()).astype(np.float32)[:, None]
    return np.exp(np.maximum(logs, -_LOG_WEIGHT_RANGE, out=logs), out=logs)


def _quadratic(states: Array, matrix: Array) -> Array:
    return np.einsum("aj,aj->a", np.einsum("ai,ij->aj", states, matrix), states)


def _times(matrix: Array, vector: Array) -> Array:
    """Multiply without BLAS, whose threads would spin on beside the caller's next fit."""
    return np.einsum("ab,b->a", matrix, vector)
