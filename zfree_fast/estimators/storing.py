"""From an estimator to its file. `loading` goes the other way."""

from contextlib import suppress
from typing import Any

from sklearn.utils.validation import check_is_fitted

from ..kernels.layout import Array
from ..saving import archive
from ..saving.fields import FIELDS, Sizes, read_fields
from ..saving.values import CODE, Encoder, Record, Saved

# The format's names never change. These are the private attributes that hold them now.
ATTRIBUTES = {
    "column_numbers": "_column_numbers",
    "gaussian_noise": "_gaussian",
    "log_partition": "_known",
    "noise_seed": "_key",
    "seen": "_seen",
    "training_rates": "_rates",
    "transform_output": "_sklearn_output_config",
}
# Estimators ignore these once a user gives the parameters another shape, and so does the file.
_OF_THE_DATA = "seen", "training_rates"


def save(model: Any, path: archive.FilePath) -> None:
    """Write a model, after the checks that `load` will make."""
    if not _is_ours(model):
        raise TypeError(
            f"{type(model).__name__} is a subclass, which load could not rebuild. Pickle it."
        )
    encoder = Encoder()
    node = encoder.value(_saved(model), "")
    archive.write(path, {"model": node, "streams": encoder.streams}, encoder.arrays)


def _is_ours(value: Any) -> bool:
    return type(value).__name__ in FIELDS and type(value).__module__.startswith(f"{__package__}.")


def _saved(model: Any) -> Saved:
    check_is_fitted(model)
    model._check_arguments()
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
    if seen := values.get("seen"):
        values["seen"] = seen._asdict()
    if frame := values.get("gaussian_noise"):
        values["gaussian_noise"] = vars(frame)
    if output := values.pop("transform_output", None):
        values["transform_output"] = output["transform"]
    known = values.pop("log_partition", None)
    spare = {name: values.pop(name) for name in _OF_THE_DATA if name in values}
    fitted = read_fields(fields, values, sizes)
    for name, value in spare.items():
        with suppress(ValueError):
            fitted[name] = fields[name].read(name, value, sizes)
    check_parameters(model)
    if known and known.is_of(digested(model)):
        fitted["log_partition"] = Record(known.result._asdict())
    return fitted


def check_parameters(model: Any) -> None:
    """Make the model's own checks that go beyond shapes, such as for symmetry."""
    if check := getattr(model, "_arrays", None) or getattr(model, "_parameters", None):
        check()


def digested(model: Any) -> tuple[Array, ...]:
    """Return the arrays by whose digest a model remembers its partition function."""
    if hasattr(model, "_arrays"):
        return model._arrays()
    potts = model._model()
    return potts.couplings, potts.fields
