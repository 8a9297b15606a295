"""Differentiable losses for PyTorch, on CPU or CUDA tensors.

``torch.compile`` takes the kernels whole, as custom operators. Second derivatives and
``torch.func`` go through plain PyTorch formulas instead. As with PyTorch's own losses, a score that
overflows gives NaN and no error. Ids, log q and weights get no gradient.
"""

from .bit_flips import (
    ising_pseudolikelihood,
    ising_ratio_matching,
    rbm_pseudolikelihood,
    rbm_ratio_matching,
)
from .energies import denoising_score_matching, pseudolikelihood, ratio_matching, score_matching
from .in_batch import in_batch_nce
from .sampled_softmax import SampledSoftmax
from .scores import binary_nce_from_scores, ranking_nce_from_scores
from .tables import binary_nce, ranking_nce

__all__ = [
    "SampledSoftmax",
    "binary_nce",
    "binary_nce_from_scores",
    "denoising_score_matching",
    "in_batch_nce",
    "ising_pseudolikelihood",
    "ising_ratio_matching",
    "pseudolikelihood",
    "ranking_nce",
    "ranking_nce_from_scores",
    "ratio_matching",
    "rbm_pseudolikelihood",
    "rbm_ratio_matching",
    "score_matching",
]
