"""Score matching for a Gaussian, as a linear system in its precision matrix P.

With covariance C, the objective is tr(P C P) / 2 - tr(P) + l2 / 2 * (sum over i < j of P_ij**2).
"""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from ...inputs.real import ROUNDING
from ...ising.graphs import Graph
from ...kernels.layout import Array

# With more unknowns than this, conjugate gradients are cheaper than a factorisation.
_MOST_DIRECT = 4000
_TOLERANCE = 1e-11


def objective(precision: Array, covariance: Array, l2: float) -> float:
    """Return the value that is minimised."""
    penalty = l2 / 2 * (np.triu(precision, 1) ** 2).sum()
    return float((precision @ covariance * precision).sum() / 2 - precision.trace() + penalty)


def _iterate(operator: LinearOperator, target: Array) -> Array:
    solution, failed = cg(operator, target, rtol=_TOLERANCE)
    if failed:
        raise linalg.LinAlgError("Conjugate gradients did not converge.")
    return solution


def on_all_pairs(
    covariance: Array, l2: float, spectrum: tuple[Array, Array] | None = None
) -> Array:
    """Solve C P + P C + l2 P = diag(2 + l2 P_ii), which is diagonal in C's eigenvectors."""
    variances, axes = spectrum or np.linalg.eigh(covariance)
    divisors, size = variances[:, None] + variances + l2, len(variances)

    def solve(diagonal: Array) -> Array:
        return axes @ (axes.T * diagonal @ axes / divisors) @ axes.T

    def residual(diagonal: Array) -> Array:
        """Return ``diagonal - l2 * P_ii``, in a form that does not cancel."""
        return np.einsum("ij,ij->i", covariance, solve(diagonal)) * 2

    operator = LinearOperator((size, size), residual, dtype=np.float64)
    return solve(_iterate(operator, np.full(size, 2.0)) if l2 else np.full(size, 2.0))


def on_graph(covariance: Array, l2: float, graph: Graph) -> Array:
    """Solve for the edges and the diagonal. Each site adds its neighbourhood's covariance."""
    indptr, neighbours, edges = graph.adjacency
    n_edges = len(graph.edges)
    size, sites = n_edges + graph.n_sites, np.arange(graph.n_sites)
    members = np.split(np.insert(neighbours, indptr[:-1], sites), (indptr[:-1] + sites)[1:])
    unknowns = np.insert(edges, indptr[:-1], n_edges + sites)
    blocks = sparse.block_diag([covariance[np.ix_(each, each)] for each in members], "csr")
    spread = sparse.eye_array(size, format="csr")[unknowns]
    target = (np.arange(size) >= n_edges).astype(np.float64)
    system = spread.T @ blocks @ spread + sparse.diags_array(l2 * (1 - target))
    if size <= _MOST_DIRECT:
        factor = linalg.cholesky(system.toarray(), overwrite_a=True)
        if linalg.lapack.dpocon(factor, abs(system).sum(axis=0).max())[0] < ROUNDING:
            raise linalg.LinAlgError("The system is singular.")
        solution = linalg.cho_solve((factor, False), target)
    else:
        solution = _iterate(system, target)
    return graph.to_sparse(solution[:n_edges]).toarray() + np.diag(solution[n_edges:])
