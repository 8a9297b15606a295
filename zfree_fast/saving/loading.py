"""From a file to its estimator. `storing` goes the other way."""

import os
from importlib import import_module
from typing import IO, Any

from ..messages import ArgumentError
from .archive import Archive
from .files import FilePath
from .schema import TEXT, read_parts
from .storing import CLASSES, OUTPUT
from .values import CODE, Decoder, Record, Saved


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


def _read(file: IO[bytes]) -> Any:
    archive = Archive(file)
    header = archive.header
    decoder = Decoder(archive, lambda saved: _build(saved, header["version"]))
    model = decoder.value(header["model"])
    if type(model) not in CLASSES.values():
        raise ValueError("It holds no estimator.")
    return model


def _build(saved: Saved, version: int) -> Any:
    getattr(import_module(__name__.partition(".")[0]), saved.estimator, None)  # This enters it.
    model, parts = CLASSES[saved.estimator](**saved.arguments), Record(saved.fitted)
    model._checker().check({name: x for name, x in vars(model).items() if x is not CODE})
    if version == 1:
        model._fitted_type.upgrade_version_1(parts, saved.arguments)
    if version <= 2:
        model._fitted_type.upgrade_version_2(parts)
    if OUTPUT in parts and hasattr(model, "set_output"):
        model.set_output(transform=TEXT.read(OUTPUT, parts.pop(OUTPUT), {}))
    model._fitted = read_parts(model._fitted_type, parts)
    model._fitted.check()
    return model
