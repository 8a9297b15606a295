"""From a Potts model's couplings to a score for each pair of columns."""

import numpy as np

from ..kernels.layout import Array


def corrected_norms(couplings: Array, present: Array, residues: Array) -> Array:
    """Return each pair's Frobenius norm in the zero-sum gauge, less the average product.

    ``present`` marks each column's states, and ``residues`` the states that the norm counts.
    """
    n_sites = len(couplings)
    norms = np.zeros((n_sites, n_sites))
    counted = present & residues
    means = present / present.sum(axis=1, keepdims=True)
    for i in range(n_sites - 1):
        later = slice(i + 1, None)
        pairs = couplings[i, later]
        pairs = pairs - np.einsum("jab,jb->ja", pairs, means[later])[:, :, None]
        pairs -= np.einsum("jab,a->jb", pairs, means[i])[:, None, :]
        norms[i, later] = np.einsum("jab,a,jb->j", pairs**2, counted[i], counted[later]) ** 0.5
    return less_average_product(norms + norms.T)


def less_average_product(norms: Array) -> Array:
    """Correct a symmetric matrix with a zero diagonal in place (Dunn, Wahl and Gloor 2008)."""
    n_sites = len(norms)
    if total := norms.sum():  # each mean is over the other L - 1 columns
        sums = norms.sum(axis=0)
        norms -= np.outer(sums, sums) * (n_sites / (n_sites - 1) / total)
    np.fill_diagonal(norms, 0)
    return norms
