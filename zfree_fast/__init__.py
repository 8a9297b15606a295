"""Fit unnormalised models without computing the partition function."""

from . import losses
from .estimators.bernoulli_rbm import BernoulliRBM
from .estimators.ising import Ising
from .estimators.log_bilinear import LogBilinear
from .noise import AliasSampler

__version__ = "0.1.0"
__all__ = ["AliasSampler", "BernoulliRBM", "Ising", "LogBilinear", "losses"]
