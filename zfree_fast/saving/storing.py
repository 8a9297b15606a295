"""From an estimator to its file. `loading` goes the other way."""

from typing import Any

from . import archive
from .files import FilePath
from .schema import write_parts
from .values import CODE, Encoder, Saved

CLASSES: dict[str, Any] = {}  # Each estimator enters itself under its own name.
OUTPUT = "transform_output"  # This part is no fitted state: it is the choice of ``set_output``.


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
    fitted = model._current_fit()
    fitted.check()
    if model.random_state is None:
        fitted.stream(None)  # No seed could start it again, so the file must hold it.
    parts = write_parts(fitted)
    if output := getattr(model, "_sklearn_output_config", None):
        parts[OUTPUT] = output["transform"]
    arguments = {name: _argument(value) for name, value in model.get_params(deep=False).items()}
    return Saved(type(model).__name__, arguments, parts)


def _argument(value: Any) -> Any:
    if _is_ours(value):
        return _saved(value)
    return CODE if callable(value) or callable(getattr(value, "log_likelihood", None)) else value
