"""Fit unnormalised models without computing the partition function."""

import importlib
from pathlib import Path
from types import ModuleType

from numba import config as _numba_config

if getattr(_numba_config, "DISABLE_JIT", False):
    raise ImportError("zfree_fast's kernels cannot run as Python. Unset NUMBA_DISABLE_JIT.")

# Where Git makes no symbolic links, as on Windows, the link to the kernels is a plain file.
if Path(__file__).with_name("kernels").is_file():
    __path__.append(str(Path(__file__).parents[1]))

from . import losses, networks
from .bilinear.estimator import LogBilinear
from .continuous.experts.estimator import ProductOfExperts
from .continuous.exponential_family.estimator import ExponentialFamily
from .continuous.gaussian.estimator import GaussianMRF
from .continuous.gaussian_rbm.estimator import GaussianRBM
from .inputs.subsets import image_windows
from .ising.estimator import Ising
from .networks.ising_lasso import IsingLasso
from .networks.mixed_lasso import MixedLasso
from .objectives.alias_sampler import AliasSampler
from .potts.alignments import read_alignment
from .potts.estimator import Potts
from .potts.plmc import read_plmc, write_couplings, write_plmc
from .rbm.estimator import BernoulliRBM
from .saving.loading import load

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
    "MixedLasso",
    "Potts",
    "ProductOfExperts",
    "image_windows",
    "load",
    "losses",
    "networks",
    "read_alignment",
    "read_plmc",
    "write_couplings",
    "write_plmc",
]


def __getattr__(name: str) -> ModuleType:
    """Import a module that needs an extra when it is first used."""
    if name in ("plot", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
