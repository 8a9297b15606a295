"""Fit unnormalised models without computing the partition function."""

import importlib
from types import ModuleType

from . import losses
from .data.blocks import image_windows
from .estimators.bernoulli_rbm import BernoulliRBM
from .estimators.ising import Ising
from .estimators.log_bilinear import LogBilinear
from .noise import AliasSampler

__version__ = "0.1.0"
__all__ = ["AliasSampler", "BernoulliRBM", "Ising", "LogBilinear", "image_windows", "losses"]


def __getattr__(name: str) -> ModuleType:
    """Import a module that needs an extra when it is first used."""
    if name in ("plot", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
