"""Fitting a Potts model."""

from functools import partial

from .potts_pseudolikelihood import CodedData, by_pseudolikelihood
from .solve import Problem


def potts_problem(data: CodedData, l2: float, l2_fields: float) -> Problem:
    """Return the problem whose fit is (L, L, q, q) couplings, (L, q) fields, and ``l2``."""
    return Problem(data.rows, {"lbfgs": partial(by_pseudolikelihood, data, l2, l2_fields)})
