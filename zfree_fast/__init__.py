"""Fit unnormalised models without computing the partition function."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# Where Git makes no symbolic links, as on Windows, the link to the kernels is a plain file.
if Path(__file__).with_name("kernels").is_file():
    __path__.append(str(Path(__file__).parents[1]))

if TYPE_CHECKING:
    from . import losses as losses
    from . import networks as networks
    from .bilinear.estimator import LogBilinear as LogBilinear
    from .categorical_rbm.estimator import CategoricalRBM as CategoricalRBM
    from .continuous.experts.estimator import ProductOfExperts as ProductOfExperts
    from .continuous.exponential_family.estimator import ExponentialFamily as ExponentialFamily
    from .continuous.gaussian.estimator import GaussianMRF as GaussianMRF
    from .continuous.gaussian_rbm.estimator import GaussianRBM as GaussianRBM
    from .inputs.subsets import image_windows as image_windows
    from .ising.estimator import Ising as Ising
    from .networks.ising_lasso import IsingLasso as IsingLasso
    from .networks.mixed_lasso import MixedLasso as MixedLasso
    from .objectives.alias_sampler import AliasSampler as AliasSampler
    from .potts.alignments import read_alignment as read_alignment
    from .potts.estimator import Potts as Potts
    from .potts.plmc import read_plmc as read_plmc
    from .potts.plmc import write_couplings as write_couplings
    from .potts.plmc import write_plmc as write_plmc
    from .rbm.estimator import BernoulliRBM as BernoulliRBM
    from .saving.loading import load as load

__version__ = "0.2.0"

# Each name is imported when it is first used, so that no program waits for the rest.
_HOMES = {
    "AliasSampler": ".objectives.alias_sampler",
    "BernoulliRBM": ".rbm.estimator",
    "CategoricalRBM": ".categorical_rbm.estimator",
    "ExponentialFamily": ".continuous.exponential_family.estimator",
    "GaussianMRF": ".continuous.gaussian.estimator",
    "GaussianRBM": ".continuous.gaussian_rbm.estimator",
    "Ising": ".ising.estimator",
    "IsingLasso": ".networks.ising_lasso",
    "LogBilinear": ".bilinear.estimator",
    "MixedLasso": ".networks.mixed_lasso",
    "Potts": ".potts.estimator",
    "ProductOfExperts": ".continuous.experts.estimator",
    "image_windows": ".inputs.subsets",
    "load": ".saving.loading",
    "read_alignment": ".potts.alignments",
    "read_plmc": ".potts.plmc",
    "write_couplings": ".potts.plmc",
    "write_plmc": ".potts.plmc",
}
__all__ = [*_HOMES, "losses", "networks"]


def __getattr__(name: str) -> Any:
    if name in ("losses", "networks", "plot", "torch"):
        return import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(_HOMES[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
