"""Losses and their gradients, for use with your own optimiser.

Each function returns ``(loss, gradients)``: the weighted mean over rows, to be minimised, and one
gradient for each parameter argument, in order. Arithmetic and gradients are float32 if every
parameter is, and float64 otherwise. If any array is CuPy's, the work is done on its GPU, in CuPy's
current stream, and the gradients are CuPy arrays.

With ``delta_i = log p(x with bit i flipped) - log p(x)``, a row's pseudolikelihood loss is
``sum_i softplus(delta_i)`` and its ratio-matching loss is ``sum_i sigmoid(delta_i) ** 2``.

The submodules are private.
"""

from .bit_flips import (
    ising_pseudolikelihood,
    ising_ratio_matching,
    rbm_pseudolikelihood,
    rbm_ratio_matching,
)
from .nce import binary_nce, binary_nce_from_scores, ranking_nce, ranking_nce_from_scores
from .potts import potts_pseudolikelihood

__all__ = [
    "binary_nce",
    "binary_nce_from_scores",
    "ising_pseudolikelihood",
    "ising_ratio_matching",
    "potts_pseudolikelihood",
    "ranking_nce",
    "ranking_nce_from_scores",
    "rbm_pseudolikelihood",
    "rbm_ratio_matching",
]
