"""An Ising model's standard errors: the square roots of the diagonal of H⁻¹ B H⁻¹.

H is the Hessian of the penalised objective, and B sums the outer products of the rows' centred
gradients. The parameters are the edges' couplings and then the fields, in 0/1 coding.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import expit

from ..kernels.layout import Array
from ..runtime.rows import Rows, slices
from .graphs import Graph

Gradients = Callable[[Array], Array]  # It maps each row of bits to a row of derivatives.

_BLOCK_CELLS = 1 << 22  # At most so many entries of the rows' gradients are held at once.
PEAK_MATRICES = 4  # At most so many matrices of the Hessian's size are held at once.


class StandardErrors(NamedTuple):
    """The result of `Ising.standard_errors`."""

    couplings: Any
    fields: Array


def _blocks(rows: Rows, size: int) -> Iterator[tuple[Array, Array]]:
    for index in slices(len(rows), max(1, _BLOCK_CELLS // size)):
        yield rows.take(index).astype(np.float64), rows.shares(index, 1.0)


def of_bit_flips(
    graph: Graph, couplings: Array, fields: Array, rows: Rows, *, is_ratio: bool
) -> tuple[Array, Gradients]:
    """Return the Hessian and the gradients of pseudolikelihood, or else of ratio matching."""
    first, second = graph.edges.T
    starts, neighbours, edges = graph.adjacency
    matrix = graph.to_sparse(couplings)
    size = len(couplings) + len(fields)

    def derivatives(bits: Array) -> tuple[Array, Array]:
        """Return the loss's first and second derivatives by each bit's log-odds."""
        signs = 1 - 2 * bits
        wrong = expit(signs * (bits @ matrix + fields))
        slopes = 2 * wrong**2 * (1 - wrong) if is_ratio else wrong
        return signs * slopes, slopes * (2 - 3 * wrong if is_ratio else 1 - wrong)

    def gradients(bits: Array) -> Array:
        slopes, bits = derivatives(bits)[0].T.copy(), bits.T.copy()
        return np.vstack([slopes[first] * bits[second] + slopes[second] * bits[first], slopes]).T

    hessian = np.zeros((size, size))
    for bits, weights in _blocks(rows, len(fields)):
        curvatures = weights * derivatives(bits)[1].T
        inputs = np.vstack([bits.T, np.ones_like(weights)])
        for site, own in enumerate(map(slice, starts, starts[1:])):
            some = inputs[[*neighbours[own], -1]]
            places = [*edges[own], len(couplings) + site]
            hessian[np.ix_(places, places)] += some * curvatures[site] @ some.T
    return hessian, gradients


def of_likelihood(graph: Graph, draws: Rows, n_rows: float) -> tuple[Array, Gradients]:
    """Return the likelihood's Hessian, from the covariance of a model's draws, and gradients."""

    def statistics(bits: Array) -> Array:
        return np.hstack([bits[:, graph.edges[:, 0]] * bits[:, graph.edges[:, 1]], bits])

    size = len(graph.edges) + graph.n_sites
    return _scatter(statistics, draws, size) * (n_rows / draws.total_weight), statistics


def _scatter(gradients: Gradients, rows: Rows, size: int) -> Array:
    """Return the weighted sum of the centred outer products."""
    products, sums = np.zeros((size, size)), np.zeros(size)
    for bits, weights in _blocks(rows, size):
        scaled = gradients(bits) * (roots := np.sqrt(weights))[:, None]
        products += scaled.T @ scaled
        sums += roots @ scaled
    return products - np.outer(sums, sums / rows.total_weight)


def sandwich(hessian: Array, gradients: Gradients, rows: Rows, recode: Any) -> Array:
    """Return the errors of ``recode @ parameters``. Raise `LinAlgError` if one is unbounded."""
    factor = linalg.cholesky(hessian, overwrite_a=True, check_finite=False)
    upper = linalg.lapack.dpotri(factor, overwrite_c=True)[0]
    bread = recode @ (upper + np.triu(upper, 1).T)
    variances = np.einsum("ij,ij->i", bread @ _scatter(gradients, rows, len(bread)), bread)
    return np.sqrt(np.maximum(variances, 0))
