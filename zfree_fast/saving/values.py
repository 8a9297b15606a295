"""Values as JSON and named arrays. Every JSON object is a value that says its ``type``."""

import datetime
import importlib
import math
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from scipy import sparse

from ..kernels.layout import Array
from ..kernels.nce.alias import MASS_BITS
from ..objectives.alias_sampler import AliasSampler
from .archive import KINDS, Archive

CODE = object()  # stands for an argument that `load` must be given

_MICROSECOND = datetime.timedelta(microseconds=1)
# A class comes before any that it inherits from.
_SPELLED: dict[str, tuple[type, Callable[[str], Any]]] = {
    "float": (float, float),  # NaN and infinity, which JSON lacks
    "decimal": (Decimal, Decimal),
    "fraction": (Fraction, Fraction),
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


class Record(dict[str, Any]):
    """Some values whose names are the format's own, unlike those of a user's dictionary."""


@dataclass
class Saved:
    """An estimator, under the format's names."""

    estimator: str
    arguments: dict[str, Any]
    fitted: dict[str, Any]


class Encoder:
    """Turns values into JSON, and gathers the arrays and random streams that it refers to."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.streams: list[Any] = []
        self._numbers: dict[int, int] = {}  # of streams, which several values may share

    def value(self, value: Any, name: str) -> Any:
        """Return a value's JSON. ``name`` is for its arrays' entries, and for errors."""
        finite = isinstance(value, float) and math.isfinite(value)
        if finite or isinstance(value, str | int | None):
            return value
        if hasattr(value, "__array__") and not (np.isscalar(value) or hasattr(value, "iloc")):
            value = np.asarray(value)  # such as an index or a tensor
        if isinstance(value, np.ndarray) and value.dtype.kind in KINDS:
            self.arrays[name] = value
            return {"type": "array", "entry": name}
        if isinstance(value, Saved):
            prefix = f"{name}." if name else ""
            return {
                "type": "estimator",
                "estimator": value.estimator,
                "arguments": self._members(value.arguments, prefix),
                "fitted": self._members(value.fitted, prefix),
            }
        if isinstance(value, np.random.RandomState | np.random.Generator):
            number = self._numbers.setdefault(id(value), len(self.streams))
            if number == len(self.streams):
                self.streams.append(self._members(_state(value), f"streams.{number}."))
            return {"type": "stream", "number": number}
        if parts := _from_pandas(value) or _parts(value):
            return {"type": parts[0], **self._members(parts[1], f"{name}.")}
        if type(value) is dict:
            return {"type": "mapping", "items": self.value(list(map(list, value.items())), name)}
        if isinstance(value, Collection) and not isinstance(value, Mapping):
            return [self.value(item, f"{name}.{k}") for k, item in enumerate(value)]
        raise TypeError(
            f"{name.split('.')[0]} holds {value!r:.80}, and a {type(value).__name__} cannot be "
            "saved. Use strings or numbers in its place, or pickle the model."
        )

    def _members(self, members: dict[str, Any], prefix: str) -> dict[str, Any]:
        return {key: self.value(each, prefix + key) for key, each in members.items()}


Parts = tuple[str, dict[str, Any]] | None  # a type, and the simpler values that make it up


def _from_pandas(value: Any) -> Parts:
    if (pd := sys.modules.get("pandas")) is None:  # then no value is one of its own
        return None
    if isinstance(value, pd.DataFrame | pd.Series):
        axes = [axis.tolist() for axis in value.axes]
        return "labelled", {"values": value.to_numpy(), "axes": axes}
    if isinstance(value, pd.Interval):
        return "interval", {"left": value.left, "right": value.right, "closed": value.closed}
    if isinstance(value, pd.Timestamp):
        return "timestamp", {"text": value.isoformat()}
    if isinstance(value, pd.Period):
        return "period", {"ordinal": value.ordinal, "frequency": value.freqstr}
    return None


def _parts(value: Any) -> Parts:
    if value is CODE:
        return "code", {}
    if isinstance(value, Record):
        return "record", value
    if isinstance(value, tuple):
        return "tuple", {"items": list(value)}
    if isinstance(value, bytes):
        return "bytes", {"text": value.hex()}
    if isinstance(value, datetime.timedelta) and not value % _MICROSECOND:  # pandas' are finer
        return "duration", {"microseconds": value // _MICROSECOND}
    for kind, (cls, _) in _SPELLED.items():
        if isinstance(value, cls):
            return kind, {"text": str(value)}
    if isinstance(value, np.generic) and not isinstance(value.item(), np.generic):
        return "scalar", {"dtype": value.dtype.name, "value": value.item()}
    if isinstance(value, np.ndarray):
        return "objects", {"shape": list(value.shape), "items": value.ravel().tolist()}
    if sparse.issparse(value):
        rows = sparse.csr_array(value)
        arrays = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
        return "sparse", {"shape": list(rows.shape), **arrays}
    if isinstance(value, AliasSampler):
        return "sampler", {"masses": value._masses}
    return None


def _state(stream: Any) -> dict[str, Any]:
    """Return NumPy's own description of a stream."""
    legacy = isinstance(stream, np.random.RandomState)
    state = dict(stream.get_state(legacy=False) if legacy else stream.bit_generator.state)
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise TypeError(f"random_state uses {state['bit_generator']}, which cannot be saved.")
    return {"legacy": legacy, **state, "state": Record(state["state"])}


def _stream(state: dict[str, Any]) -> np.random.RandomState | np.random.Generator:
    bits, legacy = _BIT_GENERATORS[state["bit_generator"]](0), state.pop("legacy")
    # NumPy reads its buffers at these places without checking them.
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("A random stream's position is out of range.")
    if not legacy:
        bits.state = state
        return np.random.Generator(bits)
    stream = np.random.RandomState(bits)
    stream.set_state(state)
    return stream


def _sparse(shape: list[int], data: Array, indices: Array, indptr: Array) -> Any:
    if data.dtype.kind not in "biuf" or {indices.dtype.kind, indptr.dtype.kind} != {"i"}:
        raise ValueError("A sparse matrix must hold real numbers, at integer indices.")
    matrix = sparse.csr_array((data, indices, indptr), shape=tuple(shape))
    if (np.diff(matrix.indptr) < 0).any():  # SciPy skips this if the last is 0
        raise ValueError("The indptr of a sparse matrix must never fall.")
    matrix.check_format(full_check=True)
    return matrix


def _sampler(masses: Array) -> AliasSampler:
    whole = masses.dtype == np.int64 and masses.ndim == 1 and (masses >= 0).all()
    if not whole or sum(masses.tolist()) != 1 << MASS_BITS:  # in integers that cannot wrap
        raise ValueError(f"A sampler's masses must be counts that add up to 2 ** {MASS_BITS}.")
    sampler = AliasSampler.__new__(AliasSampler)  # the constructor would round them again
    sampler._spread(masses)
    return sampler


def _pandas() -> Any:
    return importlib.import_module("pandas")


def _labelled(values: Array, axes: list[list[Any]]) -> Any:
    return (_pandas().Series if len(axes) == 1 else _pandas().DataFrame)(values, *axes)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "mapping": lambda items: dict(items),
    "bytes": lambda text: bytes.fromhex(text),
    "code": lambda: CODE,
    "duration": lambda microseconds: microseconds * _MICROSECOND,
    "interval": lambda left, right, closed: _pandas().Interval(left, right, closed),
    "labelled": _labelled,
    "objects": lambda shape, items: np.fromiter(items, object).reshape(shape),
    "period": lambda ordinal, frequency: _pandas().Period(ordinal=ordinal, freq=frequency),
    "record": Record,
    "sampler": _sampler,
    "scalar": lambda dtype, value: np.array(value, dtype)[()],
    "sparse": _sparse,
    "timestamp": lambda text: _pandas().Timestamp(text),
    "tuple": lambda items: tuple(items),
}


class Decoder:
    """Turns a file's JSON back into values. ``build`` makes an estimator."""

    def __init__(self, archive: Archive, build: Callable[[Saved], Any]) -> None:
        self._archive, self._build = archive, build
        states = map(self._members, archive.header["streams"])
        self._streams = dict(enumerate(map(_stream, states)))

    def value(self, node: Any) -> Any:
        """Undo `Encoder.value`."""
        if not isinstance(node, dict):
            return list(map(self.value, node)) if isinstance(node, list) else node
        members = dict(node)
        kind = members.pop("type")
        if kind == "array":
            return self._archive.array(node["entry"])
        if kind == "stream":
            return self._streams[node["number"]]
        if kind == "estimator":
            arguments, fitted = self._members(node["arguments"]), self._members(node["fitted"])
            return self._build(Saved(node["estimator"], arguments, fitted))
        if kind in _SPELLED:
            return _SPELLED[kind][1](node["text"])
        return _BUILDERS[kind](**self._members(members))

    def _members(self, members: dict[str, Any]) -> dict[str, Any]:
        return {key: self.value(each) for key, each in members.items()}
