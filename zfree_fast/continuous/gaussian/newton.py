"""A Gaussian's likelihood on a graph or with a ridge, by Newton's method in its precision matrix P.

With covariance C, the objective is (tr(C P) - log det P) / 2 + l2 / 2 * sum(P_ij**2 for i < j).
It is convex, and infinite where P stops being positive definite. With S the inverse of P, its
curvature along V is tr(V S V S) / 2, so P V P undoes that exactly if every pair is free.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from ...kernels.layout import Array
from ...runtime.rows import slices

_MOST_STEPS = 150
# Newton's decrement is about each entry's relative error before the step.
_DECREMENT_TOL = 1e-5
# Below this decrement a whole step is safe, and convergence is quadratic.
_SAFE_DECREMENT = 0.25
# With more unknowns than this, conjugate gradients are cheaper than a Cholesky factor.
_MOST_FACTORED = 400
# Up to this many unknowns, the factor takes over if they do not converge.
_MOST_RESCUED = 5000
# Past this entry of P the curvature, which squares it, is mostly rounding, so its root gets a QR.
_STIFF = 1e5
_MOST_QR_CELLS = 1 << 23
# A guess's off-diagonal entries are scaled by each of these, until it beats the identity.
_GUESS_SHRINKAGES = 1, 0.99, 0.9, 0.5
# With a smaller share of free entries than this, sparse products are faster than dense ones.
_SPARSE = 1 / 64
_GATHERED_CELLS = 1 << 17


class _Entries:
    """The free entries of a symmetric matrix as a vector, whose dot product is the matrices'."""

    def __init__(self, size: int, edges: Array) -> None:
        self.size, sites = size, np.arange(size)
        self.rows, self.columns = (np.concatenate([sites, ends]) for ends in edges.T)
        self.is_pair = self.rows != self.columns
        self.are_few = len(self.rows) < _SPARSE * size**2
        self.lengths = np.where(self.is_pair, 2**0.5, 1)
        self._above = self.rows * size + self.columns
        self._below = self.columns * size + self.rows

    def of(self, matrix: Array) -> Array:
        return matrix.take(self._above) * self.lengths

    def matrix(self, vector: Array) -> Array:
        out = np.zeros(self.size**2)
        out[self._above] = out[self._below] = vector / self.lengths
        return out.reshape(self.size, self.size)

    def sparse(self, vector: Array) -> Any:
        halves = vector * self.lengths / 2, (self.rows, self.columns)
        upper = sparse.csr_array(halves, shape=(self.size, self.size))
        return upper + upper.T

    def sandwich(self, outer: Any, vector: Array) -> Array:
        """Return the free entries of ``outer @ matrix(vector) @ outer``."""
        if not self.are_few:
            return self.of(outer @ self.matrix(vector) @ outer)
        inner = self.sparse(vector) @ outer
        if sparse.issparse(outer):
            return (outer @ inner)[self.rows, self.columns] * self.lengths
        inner = np.ascontiguousarray(inner.T)
        parts = slices(len(vector), max(1, _GATHERED_CELLS // self.size))
        dots = [np.vecdot(inner[self.rows[at]], outer[self.columns[at]]) for at in parts]
        return np.concatenate(dots) * self.lengths

    def operator(self, outer: Array, onto: "_Entries") -> Array:
        """Return the map from a vector to some entries of ``outer.T @ matrix(vector) @ outer``."""
        first, second = outer[self.rows], outer[self.columns]
        products = first.take(onto.rows, 1) * second.take(onto.columns, 1)
        products += first.take(onto.columns, 1) * second.take(onto.rows, 1)
        products *= self.lengths[:, None] / 2
        products *= onto.lengths
        return products.T


def ridge_start(variances: Array, axes: Array, l2: float) -> Array:
    """Return the optimum for every pair, as it would be if its diagonal were constant."""

    def precisions(diagonal: float) -> Array:
        """Return the roots p of ``l2 * (p - diagonal) + variance = 1 / p``."""
        pulls = variances.clip(0) - l2 * diagonal
        roots = np.hypot(pulls, 2 * l2**0.5) + abs(pulls)
        return np.where(pulls > 0, 2 / roots, roots / (2 * l2))

    diagonal = 1.0
    for _ in range(100):
        diagonal = precisions(diagonal).mean()
    return axes * precisions(diagonal) @ axes.T


def maximise(
    covariance: Array, l2: float, edges: Array, guess: Array, most: float
) -> tuple[Array, list[float]]:
    """Return the best precision and each step's objective. ``guess`` need not be definite.

    Raise `LinAlgError` if an entry grows past ``most``, as it does where there is no optimum.
    """
    entries = _Entries(len(covariance), edges)
    target, ridge = entries.of(covariance), l2 * entries.is_pair

    def evaluate(point: Array) -> tuple[float, Array]:
        factor, failed = linalg.lapack.dpotrf(entries.matrix(point).T, overwrite_a=True)
        log_det = -np.inf if failed else 2 * np.log(factor.diagonal()).sum()
        return float((target + ridge * point / 2) @ point - log_det) / 2, factor

    for share in _GUESS_SHRINKAGES:
        point = entries.of(guess) * np.where(entries.is_pair, share, 1)
        loss, factor = evaluate(point)
        if loss <= entries.size / 2:  # That is the identity's loss.
            break
    else:
        point = 1.0 * ~entries.is_pair
        loss, factor = evaluate(point)
    losses, previous = list[float](), np.inf
    while len(losses) < _MOST_STEPS and point.max() < most:
        upper = linalg.lapack.dpotri(factor)[0]
        inverse = np.ascontiguousarray(upper.T + np.triu(upper, 1))
        pull = entries.of(inverse) - target - ridge * point
        step = _newton_step(entries, point, factor, inverse, l2, pull)
        decrement = max(float(pull @ step), 0) ** 0.5
        for length in 0.5 ** np.arange(60):
            new, factor = evaluate(point + length * step)
            if new <= loss - length * decrement**2 / 8 or (
                decrement < _SAFE_DECREMENT and new < np.inf
            ):
                break
        point, loss = point + length * step, new
        losses.append(loss)
        # Near the optimum, only rounding can keep the decrement from falling.
        if decrement < _DECREMENT_TOL or previous <= decrement < _SAFE_DECREMENT / 10:
            return entries.matrix(point), losses
        previous = decrement
    raise linalg.LinAlgError("The likelihood has no maximum.")


def _newton_step(
    entries: _Entries, point: Array, factor: Array, inverse: Array, l2: float, pull: Array
) -> Array:
    """Solve the curvature's system in the cheapest way that is accurate enough."""
    ridge = l2 * entries.is_pair
    count, size = len(pull), entries.size
    if point.max() > _STIFF and count * size**2 <= 2 * _MOST_QR_CELLS:
        whole = _Entries(size, np.column_stack(np.triu_indices(size, 1)))
        root = entries.operator(linalg.lapack.dtrtri(factor)[0], whole)
        upper = linalg.qr(np.vstack([root, np.diag(ridge**0.5)]), mode="r")[0][:count]
        return linalg.cho_solve((upper, False), pull)
    if count > _MOST_FACTORED:
        operator = partial(LinearOperator, (count, count), dtype=np.float64)
        curvature = operator(lambda step: entries.sandwich(inverse, step) + ridge * step)
        guess = operator(_approximate_solver(entries, point, l2))
        can_factor = count <= _MOST_RESCUED
        accuracy = np.clip(abs(pull @ guess(pull)) ** 0.5, 1e-3, 0.1)
        max_iter = 200 if can_factor else 2000
        step, failed = cg(curvature, pull, rtol=accuracy, maxiter=max_iter, M=guess)
        if not (failed and can_factor):
            return step
    system = entries.operator(inverse, entries)
    system[np.diag_indices(count)] += ridge
    return linalg.cho_solve(linalg.cho_factor(system, overwrite_a=True), pull)


def _approximate_solver(entries: _Entries, point: Array, l2: float) -> Callable[[Array], Array]:
    """Return the inverse curvature as it would be with every entry free, and penalised alike."""
    precision = entries.sparse(point) if entries.are_few else entries.matrix(point)
    if l2 and not entries.are_few:
        values, axes = np.linalg.eigh(precision)
        gains = 1 / (1 / np.outer(values, values) + l2)
        return lambda x: entries.of(axes @ (axes.T @ entries.matrix(x) @ axes * gains) @ axes.T)
    damping = (1 + l2 * entries.is_pair * point[entries.rows] * point[entries.columns]) ** -0.5
    return lambda pull: damping * entries.sandwich(precision, damping * pull)
