"""How a model declares what it saves, and the checks that the parts of a file fit together.

A fitted model is a dataclass. Each field that is made by `saved` is a part of the file, and its
`Kind` checks the part on the way in and on the way out. An array's kind has a letter for each
dimension, and the first part that uses a letter fixes its size for the later ones. A digit is a
size in itself.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import field, fields
from functools import cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from ..inputs.parameters import numbers
from ..kernels.layout import Array
from .values import Record

Sizes = dict[str, int]
_MAY_BE_ZERO = "cf"  # A model may have no context ids, and a support no slanted faces.
ROUNDING = 1e-3  # A mean of bits may leave [0, 1] by this much.


class Kind(NamedTuple):
    """``read`` checks a file's value and returns the model's, and ``write`` goes the other way."""

    read: Callable[[str, Any, Sizes], Any]
    write: Callable[[Any], Any] = lambda value: value


class Part(NamedTuple):
    """A saved field. See `saved`."""

    attribute: str
    name: str
    kind: Kind
    optional: bool
    nullable: bool
    of_training: bool


def saved(
    kind: Kind,
    name: str = "",
    *,
    optional: bool = False,
    nullable: bool = False,
    of_training: bool = False,
) -> Any:
    """Declare a field that files hold, under the format's ``name`` if that is not its own.

    A field is None until it is set. One that is ``optional`` is then left out of the file, and for
    one that is ``nullable`` None is a value like any other. State ``of_training`` is optional, and
    is dropped once a user has given the parameters another shape.
    """
    part = Part("", name, or_none(kind) if nullable else kind, optional, nullable, of_training)
    return field(default=None, metadata={"part": part._replace(optional=optional or of_training)})


@cache
def parts_of(fitted_type: Any) -> tuple[Part, ...]:
    """Return a dataclass's saved fields, in order."""
    declared = ((each.name, each.metadata.get("part")) for each in fields(fitted_type))
    return tuple(x._replace(attribute=name, name=x.name or name) for name, x in declared if x)


def write_parts(fitted: Any) -> Record:
    """Return a fitted model under the format's names, after the checks of `read_parts`."""
    record, sizes = Record(), Sizes()
    for part in parts_of(type(fitted)):  # type: ignore[arg-type]
        value = getattr(fitted, part.attribute)
        if value is None and part.optional:
            continue
        with suppress(*[ValueError] * part.of_training):
            checked = part.kind.read(part.name, part.kind.write(value), sizes)
            record[part.name] = part.kind.write(checked)
    return record


def read_parts(fitted_type: Any, record: dict[str, Any]) -> Any:
    """Return the fitted model that a file's parts describe, if none is wrong, absent or unknown."""
    parts = [each for each in parts_of(fitted_type) if each.name in record or not each.optional]
    values = _read_all({each.name: each.kind for each in parts}, record, Sizes(), prefix="")
    return fitted_type(**{each.attribute: x for each, x in zip(parts, values, strict=True)})


def _read_all(
    kinds: dict[str, Kind], record: dict[str, Any], sizes: Sizes, prefix: str
) -> Iterator[Any]:
    if unknown := sorted(record.keys() - kinds.keys()):
        raise ValueError(f"{prefix}{unknown[0]} is no part of such a model.")
    for name, kind in kinds.items():
        if name not in record:
            raise ValueError(f"{prefix}{name} is missing.")
        yield kind.read(prefix + name, record[name], sizes)


def check_shape(name: str, shape: tuple[int, ...], letters: str, sizes: Sizes) -> None:
    """Raise unless a shape agrees with the sizes so far, and add any new letters to them."""
    if len(shape) != len(letters):
        raise ValueError(f"{name} must have {len(letters)} dimension(s), but its shape is {shape}.")
    sizes |= {letter: int(letter) for letter in letters if letter.isdigit()}
    if shape != (wanted := tuple(map(sizes.setdefault, letters, shape))):
        raise ValueError(f"{name} has shape {shape}, but the rest of the model needs {wanted}.")
    if not all(sizes[letter] or letter in _MAY_BE_ZERO for letter in letters):
        raise ValueError(f"{name} is empty.")


def or_none(kind: Kind) -> Kind:
    """Return a kind that may also be null."""
    return Kind(
        lambda name, value, sizes: None if value is None else kind.read(name, value, sizes),
        lambda value: None if value is None else kind.write(value),
    )


def record(make: Callable[..., Any], /, **kinds: Kind) -> Kind:
    """Return the kind of a tuple or a dataclass whose first fields are these, in this order."""

    def read(name: str, value: Any, sizes: Sizes) -> Any:
        return make(*_read_all(kinds, value, sizes, prefix=f"{name}."))

    def write(value: Any) -> Record:
        members = value if isinstance(value, tuple) else vars(value).values()
        return Record((name, kinds[name].write(x)) for name, x in zip(kinds, members, strict=False))

    return Kind(read, write)


def plain(passes: Callable[[Any], bool], wanted: str) -> Kind:
    """Return the kind of a value that passes a test."""

    def read(name: str, value: Any, _sizes: Sizes) -> Any:
        if not passes(value):
            raise ValueError(f"{name} must be {wanted}, not {value!r:.80}.")
        return value

    return Kind(read)


def list_of(item_type: type, wanted: str) -> Kind:
    """Return the kind of a list whose items have one type."""
    return plain(
        lambda value: isinstance(value, list) and all(isinstance(x, item_type) for x in value),
        f"a list of {wanted}",
    )


def reals(letters: str, above: float = -np.inf, below: float = np.inf) -> Kind:
    """Return the kind of an array of numbers that lie strictly between two bounds."""

    def read(name: str, value: Any, sizes: Sizes) -> Array:
        array = numbers(value, name, len(letters))
        check_shape(name, array.shape, letters, sizes)
        for extreme in (array.min(), array.max()) if array.size else ():
            if not above < extreme < below:
                raise ValueError(f"{name} holds {extreme}, which is out of range.")
        return array

    return Kind(read)


def probabilities(letters: str) -> Kind:
    """Return the kind of an array of numbers in [0, 1]."""
    return reals(letters, -ROUNDING, 1 + ROUNDING)


def bits(letters: str) -> Kind:
    """Return the kind of a boolean array."""
    read = probabilities(letters).read
    return Kind(lambda name, value, sizes: read(name, value, sizes).astype(bool, copy=False))


def labels(letter: str) -> Kind:
    """Return the kind of a vector of any values."""

    def read(name: str, value: Any, sizes: Sizes) -> Array:
        check_shape(name, np.shape(value), letter, sizes)
        return np.asarray(value)

    return Kind(read)


COUNT = plain(lambda value: isinstance(value, Integral) and int(value) >= 0, "a count")
NUMBER = plain(lambda value: isinstance(value, Real), "a number")
WEIGHT = plain(lambda value: isinstance(value, Real) and 0 < float(value) < np.inf, "above 0")
TEXT = plain(lambda value: isinstance(value, str), "a string")
FLAG = plain(lambda value: isinstance(value, bool), "true or false")
CURVE = list_of(Real, "numbers")
