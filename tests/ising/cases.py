"""Graphs and tables for Ising models."""

from scipy import sparse
from scipy.special import expit


def lattice(side):
    path, same = (
        sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side)),
        sparse.eye_array(side),
    )
    return sparse.csr_array(sparse.kron(path, same) + sparse.kron(same, path))


def answers(rng, n_rows, width, strength=2.0):
    """Return bits that depend on two hidden traits."""
    logits = rng.normal(size=(n_rows, 2)) @ rng.normal(0, strength, (2, width))
    return (rng.random((n_rows, width)) < expit(logits + rng.normal(size=width))).astype(int)
