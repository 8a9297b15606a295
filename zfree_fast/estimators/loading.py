"""From a file to its estimator. `storing` goes the other way."""

import os
from typing import IO, Any

from ..data.real import Frame
from ..saving.archive import Archive, FilePath
from ..saving.fields import FIELDS, read_fields
from ..saving.values import CODE, Decoder, Saved
from .arguments import ArgumentError
from .base import Estimator, LogPartition
from .bernoulli_rbm import BernoulliRBM, _Seen
from .density import Known, digest
from .exponential_family import ExponentialFamily
from .gaussian_mrf import GaussianMRF
from .gaussian_rbm import GaussianRBM
from .ising import Ising
from .ising_lasso import IsingLasso
from .log_bilinear import LogBilinear
from .potts import Potts
from .product_of_experts import ProductOfExperts
from .storing import ATTRIBUTES, check_parameters, digested

_CLASSES: dict[str, type[Estimator]] = {
    cls.__name__: cls
    for cls in (
        BernoulliRBM,
        ExponentialFamily,
        GaussianMRF,
        GaussianRBM,
        Ising,
        IsingLasso,
        LogBilinear,
        Potts,
        ProductOfExperts,
    )
}


def load(path: FilePath, **arguments: Any) -> Any:
    """Return the estimator that ``save`` wrote, in this release or an earlier one.

    Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path-like
        The file.
    **arguments
        Passed to ``set_params``. Those that are code, such as ``statistics``, are not in the file,
        and must be given. Any other, such as ``device="cpu"``, replaces the saved one.

    Raises
    ------
    ValueError
        If the file is cut off, damaged, not a saved model, or of a newer format.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from zfree_fast import Ising, load
    >>> with TemporaryDirectory() as folder:
    ...     Ising.from_parameters([[0, 1], [1, 0]], [0, 0], l2=3).save(f"{folder}/pair.npz")
    ...     load(f"{folder}/pair.npz")
    Ising(l2=3)
    """
    name = os.fspath(path)
    with open(name, "rb") as file:
        try:
            model = _read(file)
        except (ImportError, MemoryError):  # no fault of the file's
            raise
        except Exception as error:  # zipfile, NumPy and SciPy report damage in many types
            reason = error if type(error) is ValueError else f"It is damaged: {error!r}"
            raise ValueError(f"Cannot load {name}. {reason}") from error
    model.set_params(**arguments)
    if missing := [key for key, value in model.get_params().items() if value is CODE]:
        raise ArgumentError(
            f"The model in {name} has arguments that are code, which no file holds. Pass them "
            f"again: load(path, {', '.join(f'{key}=...' for key in missing)})."
        )
    model._check_arguments()
    return model


def _read(file: IO[bytes]) -> Estimator:
    archive = Archive(file)
    model = Decoder(archive, _build).value(archive.header["model"])
    if not isinstance(model, Estimator):
        raise ValueError("It holds no estimator.")
    return model


def _build(saved: Saved) -> Estimator:
    model = _CLASSES[saved.estimator](**saved.arguments)
    for name, rule in model._rules.items():
        if getattr(model, name) is not CODE:
            rule.check(name, getattr(model, name))
    values = read_fields(FIELDS[saved.estimator], saved.fitted, {})
    if seen := values.get("seen"):
        values["seen"] = _Seen(**seen)
    if frame := values.get("gaussian_noise"):
        values["gaussian_noise"] = Frame(**frame)
    if output := values.get("transform_output"):
        values["transform_output"] = {"transform": output}
    known = values.pop("log_partition", None)
    model.__dict__.update({ATTRIBUTES.get(name, name): value for name, value in values.items()})
    check_parameters(model)
    if known:
        model._known = Known(LogPartition(**known), digest(*digested(model)), b"")
    return model
