"""Fit unnormalised models without computing the partition function."""

import importlib
from types import ModuleType

from . import losses
from .alignments import read_alignment
from .data.blocks import image_windows
from .estimators.bernoulli_rbm import BernoulliRBM
from .estimators.exponential_family import ExponentialFamily
from .estimators.gaussian_mrf import GaussianMRF
from .estimators.gaussian_rbm import GaussianRBM
from .estimators.ising import Ising
from .estimators.ising_lasso import IsingLasso
from .estimators.loading import load
from .estimators.log_bilinear import LogBilinear
from .estimators.potts import Potts
from .estimators.product_of_experts import ProductOfExperts
from .noise import AliasSampler

__version__ = "0.1.0"
__all__ = [
    "AliasSampler",
    "BernoulliRBM",
    "ExponentialFamily",
    "GaussianMRF",
    "GaussianRBM",
    "Ising",
    "IsingLasso",
    "LogBilinear",
    "Potts",
    "ProductOfExperts",
    "image_windows",
    "load",
    "losses",
    "read_alignment",
]


def __getattr__(name: str) -> ModuleType:
    """Import a module that needs an extra when it is first used."""
    if name in ("plot", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
