"""From an estimator to its file. `loading` goes the other way."""

from contextlib import suppress
from typing import Any

from sklearn.utils.validation import check_is_fitted

from ..continuous.exponential_family.edges import Edges
from ..continuous.exponential_family.support import Support
from ..continuous.moments import Frame
from ..kernels.layout import Array
from . import archive
from .fields import FIELDS, Sizes, read_fields
from .files import FilePath
from .values import CODE, Encoder, Record, Saved

CLASSES: dict[str, Any] = {}  # each estimator enters itself, under its name in `FIELDS`

# The format's names never change. These are the private attributes that hold them now.
ATTRIBUTES = {
    "column_numbers": "_column_labels",
    "doubtful": "_unchecked",
    "log_partition": "_known",
    "noise_seed": "_key",
    "progress": "_progress",
    "seen": "_seen",
    "experience": "_experience",
    "training_clusters": "_centres",
    "training_rates": "_marginals",
    "transform_output": "_sklearn_output_config",
}
DOMAIN = {"gaussian_noise": Frame, "support": Support, "edges": Edges}  # the parts of ``_domain``
_LAYERS = "weights", "visible", "hidden"
# Estimators ignore these once a user gives the parameters another shape, and so does the file.
_OF_THE_DATA = "seen", "experience", "progress", "training_rates", "training_clusters"


def save(model: Any, path: FilePath) -> None:
    """Write a model, after the checks that `load` will make."""
    if not _is_ours(model):
        raise TypeError(
            f"{type(model).__name__} is a subclass, which load could not rebuild. Pickle it."
        )
    encoder = Encoder()
    node = encoder.value(_saved(model), "")
    archive.write(path, {"model": node, "streams": encoder.streams}, encoder.arrays)


def _is_ours(value: Any) -> bool:
    return CLASSES.get(type(value).__name__) is type(value)


def _saved(model: Any) -> Saved:
    check_is_fitted(model)
    model._check_arguments()
    if model.random_state is None:
        model._stream()  # no seed could start it again
    arguments = {name: _argument(value) for name, value in model.get_params(deep=False).items()}
    return Saved(type(model).__name__, arguments, _fitted(model))


def _argument(value: Any) -> Any:
    if _is_ours(value):
        return _saved(value)
    return CODE if callable(value) or callable(getattr(value, "log_likelihood", None)) else value


def _fitted(model: Any) -> Record:
    fields, sizes = FIELDS[type(model).__name__], Sizes()
    held = {name: ATTRIBUTES.get(name, name) for name in fields}
    values = {name: vars(model)[at] for name, at in held.items() if at in vars(model)}
    for name in values.keys() & {"seen", "experience"}:
        values[name] = values[name]._asdict()
    if progress := values.get("progress"):
        lead = progress.lead and dict(zip(_LAYERS, progress.lead, strict=True))
        values["progress"] = progress._asdict() | {"lead": lead}
    if domain := vars(model).get("_domain"):
        values |= {name: part and vars(part) for name, part in zip(DOMAIN, domain, strict=True)}
    if output := values.pop("transform_output", None):
        values["transform_output"] = output["transform"]
    known, doubt = values.pop("log_partition", None), values.pop("doubtful", None)
    spare = {name: values.pop(name) for name in _OF_THE_DATA if name in values}
    fitted = read_fields(fields, values, sizes)
    for name, value in spare.items():
        with suppress(ValueError):
            fitted[name] = fields[name].read(name, value, sizes)
    parameters = checked_parameters(model)
    if known and known.is_of(parameters):
        fitted["log_partition"] = Record(known.result._asdict())
    if doubt and doubt.is_of(parameters):
        fitted["doubtful"] = True
    return fitted


def checked_parameters(model: Any) -> tuple[Array, ...]:
    """Return what fixes a density, after its own checks that go beyond shapes, as for symmetry."""
    return model._parameters() if hasattr(model, "_parameters") else ()
