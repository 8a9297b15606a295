"""What a file holds for each fitted estimator, and the checks that those parts fit together."""

from collections.abc import Callable, Hashable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..inputs.categories import MISSING
from ..inputs.levels import Levels, by_column, check_levels
from ..inputs.parameters import numbers
from ..kernels.layout import Array
from ..networks.kinds import KINDS
from .values import Record

Sizes = dict[str, int]  # each dimension has a letter, whose first use fixes its size
Reader = Callable[[str, Any, Sizes], Any]

_MAY_BE_ZERO = "cf"  # contexts, if every one was padding, and slanted faces
_ROUNDING = 1e-3  # by which a mean of bits may leave [0, 1]


class Field(NamedTuple):
    """One part of a fitted estimator."""

    read: Reader
    required: bool = True


Fields = dict[str, Field]


def read_fields(fields: Fields, values: dict[str, Any], sizes: Sizes, prefix: str = "") -> Record:
    """Return some values after checking each, and that none is missing or unknown."""
    if unknown := sorted(values.keys() - fields.keys()):
        raise ValueError(f"{prefix}{unknown[0]} is no part of such a model.")
    checked = Record()
    for name, field in fields.items():
        if name in values:
            checked[name] = field.read(prefix + name, values[name], sizes)
        elif field.required:
            raise ValueError(f"{prefix}{name} is missing.")
    return checked


def _fit(name: str, shape: tuple[int, ...], letters: str, sizes: Sizes) -> None:
    if len(shape) != len(letters):
        raise ValueError(f"{name} must have {len(letters)} dimension(s), but its shape is {shape}.")
    if shape != (wanted := tuple(map(sizes.setdefault, letters, shape))):
        raise ValueError(f"{name} has shape {shape}, but the rest of the model needs {wanted}.")
    if not all(sizes[letter] or letter in _MAY_BE_ZERO for letter in letters):
        raise ValueError(f"{name} is empty.")


def _optional(field: Field) -> Field:
    return field._replace(required=False)


def _or_none(field: Field) -> Field:
    return Field(
        lambda name, value, sizes: None if value is None else field.read(name, value, sizes)
    )


def _record(**fields: Field) -> Field:
    return Field(lambda name, value, sizes: read_fields(fields, value, sizes, f"{name}."))


def _plain(passes: Callable[[Any], bool], wanted: str) -> Field:
    def read(name: str, value: Any, _sizes: Sizes) -> Any:
        if not passes(value):
            raise ValueError(f"{name} must be {wanted}, not {value!r:.80}.")
        return value

    return Field(read)


def _list_of(kind: type, wanted: str) -> Field:
    return _plain(
        lambda value: isinstance(value, list) and all(isinstance(each, kind) for each in value),
        f"a list of {wanted}",
    )


def _reals(letters: str, least: float = -np.inf, most: float = np.inf) -> Field:
    def read(name: str, value: Any, sizes: Sizes) -> Array:
        array = numbers(value, name, len(letters))
        _fit(name, array.shape, letters, sizes)
        for extreme in (array.min(), array.max()) if array.size else ():
            if not least < extreme < most:
                raise ValueError(f"{name} holds {extreme}, which is out of range.")
        return array

    return Field(read)


def _marginals(letters: str) -> Field:
    return _reals(letters, -_ROUNDING, 1 + _ROUNDING)


def _labels(letter: str) -> Field:
    def read(name: str, value: Any, sizes: Sizes) -> Array:
        _fit(name, np.shape(value), letter, sizes)
        return np.asarray(value)

    return Field(read)


def _width(name: str, value: Any, sizes: Sizes) -> int:
    _fit(name, (_COUNT.read(name, value, sizes),), "d", sizes)
    return value


def _couplings(name: str, value: Any, sizes: Sizes) -> Any:
    if not sparse.issparse(value):
        return _reals("dd").read(name, value, sizes)
    _fit(name, value.shape, "dd", sizes)
    return value


def _bits(letters: str) -> Field:
    return Field(lambda *read: _marginals(letters).read(*read).astype(bool, copy=False))


def _column_labels(name: str, value: Any, sizes: Sizes) -> list[Any]:
    if _list_of(Hashable, "labels").read(name, value, sizes):
        _fit(name, (len(value),), "d", sizes)
    return value


def _levels(_name: str, value: Any, sizes: Sizes) -> Levels:
    by_column(levels := check_levels(value), sizes["d"])
    return levels


def _kinds(name: str, value: Any, sizes: Sizes) -> list[str]:
    _fit(name, (len(value),), "d", sizes)
    return _plain(lambda kinds: set(kinds) <= set(KINDS), f"among {KINDS}").read(name, value, sizes)


def _by_id(name: str, value: Any, sizes: Sizes) -> Array:
    sizes["r"] = sizes["v"] + sizes["c"] + sizes["d"]  # items, context ids and columns
    return _reals("r", -1).read(name, value, sizes)


def _squares(name: str, value: Any, sizes: Sizes) -> Array:
    return _reals("rp", 0).read(name, value, sizes | {"p": 2})


def _categories(name: str, value: Any, sizes: Sizes) -> list[Array]:
    _fit(name, (len(value),), "d", sizes)
    states = [_labels("q").read(name, each, {}) for each in value]
    sizes["q"], sizes["s"] = max(map(len, states)), sum(map(len, states))
    if sizes["q"] > MISSING:
        raise ValueError(f"{name} gives a column more than {MISSING} states.")
    return states


_COUNT = _plain(lambda value: isinstance(value, Integral) and int(value) >= 0, "a count")
_NUMBER = _plain(lambda value: isinstance(value, Real), "a number")
_WEIGHT = _plain(lambda value: isinstance(value, Real) and 0 < float(value) < np.inf, "above 0")
_TEXT = _plain(lambda value: isinstance(value, str), "a string")
_FLAG = _plain(lambda value: isinstance(value, bool), "true or false")
_CURVE = _list_of(Real, "numbers")
_STREAM = _plain(
    lambda value: isinstance(value, np.random.RandomState | np.random.Generator), "a stream"
)

_EVERY = {
    "n_features_in_": Field(_width),
    "feature_names_in_": _optional(_labels("d")),
    "column_numbers": Field(_column_labels, required=False),
    "n_iter_": _optional(_COUNT),
    "random_state_": _optional(_STREAM),
}
_SOLVED = {
    "solver_": _optional(_TEXT),
    "loss_curve_": _optional(_CURVE),
    "method_": _optional(_TEXT),
}
_METHODS = _SOLVED | {"nce_log_partition_": _optional(_NUMBER)}
_DOUBTFUL = {"doubtful": _optional(_FLAG)}
_DENSITY = _EVERY | {
    "log_partition": _optional(_record(value=_NUMBER, stderr=_NUMBER, method=_TEXT))
}
_TRANSFORMER = {"transform_output": _optional(_TEXT)}
_PAIRWISE = _DENSITY | {
    "fields_": _reals("d"),
    "couplings_": Field(_couplings),
    "levels_": Field(_levels),
    "coding_": _plain(lambda value: value in ("binary", "spin"), "'binary' or 'spin'"),
    "training_rates": _optional(_marginals("d")),
    "training_clusters": _optional(_marginals("kd")),
}
_LAYERS = _TRANSFORMER | {
    "components_": _reals("md"),
    "intercept_visible_": _reals("d"),
    "intercept_hidden_": _reals("m"),
}
_NOISE_STD = {"noise_std_": _optional(_reals("d", 0))}
_CONTINUOUS = _DENSITY | _METHODS | _NOISE_STD
_SEEN = _record(
    weight=_WEIGHT,
    n_rows=_COUNT,
    visible_means=_marginals("d"),
    hidden_means=_marginals("m"),
    chains=_or_none(_bits("rd")),
)
_PROGRESS = _record(
    steps=_COUNT,
    stuck=_FLAG,
    swaps=_plain(lambda value: isinstance(value, float) and 0 <= value <= 1, "in [0, 1]"),
    hidden=_bits("ltm"),
    lead=_or_none(_record(weights=_reals("dm"), visible=_reals("d"), hidden=_reals("m"))),
    scouts=_or_none(_bits("sd")),
)
_GAUSSIAN = _record(
    location=_reals("d"), scales=_reals("d", 0), spreads=_reals("d", 0), axes=_reals("dd")
)
_SUPPORT = _record(
    low=_reals("d"),
    high=_reals("d"),
    steps=_reals("d", -_ROUNDING),
    normals=_reals("fd"),
    offsets=_reals("f"),
)

FIELDS: dict[str, Fields] = {
    "Ising": _PAIRWISE | _METHODS | _DOUBTFUL,
    "IsingLasso": {
        **_PAIRWISE,
        "nodewise_couplings_": _reals("dd"),
        "lambdas_": _reals("d"),
        "thresholds_": _reals("d"),
    },
    "BernoulliRBM": {
        **_DENSITY,
        **_METHODS,
        **_LAYERS,
        **_DOUBTFUL,
        "n_features_in_": Field(_width, required=False),  # if the weights were set by hand
        "h_samples_": _optional(_marginals("bm")),
        "seen": _optional(_SEEN),
        "progress": _optional(_or_none(_PROGRESS)),
        "training_clusters": _optional(_marginals("kd")),
    },
    "Potts": {
        **_DENSITY,
        **_SOLVED,
        **_DOUBTFUL,
        "l2_": _optional(_NUMBER),
        "categories_": Field(_categories),
        "alphabet_": _or_none(_TEXT),
        "positions_": _reals("d"),
        "focus_": _or_none(_TEXT),
        "fields_": _reals("dq"),
        "couplings_": _reals("ddqq"),
        "sequence_weights_": _optional(_reals("n")),
        "training_rates": _optional(_marginals("s")),
        "training_clusters": _optional(_marginals("ks")),
    },
    "GaussianMRF": {
        **_CONTINUOUS,
        "location_": _reals("d"),
        "precision_": _reals("dd"),
        "l1_": _optional(_NUMBER),
    },
    "MixedLasso": {
        **_EVERY,
        "weights_": _reals("dd", -_ROUNDING),
        "signs_": _reals("dd", -2, 2),
        "lambdas_": _reals("d"),
        "kinds_": Field(_kinds),
    },
    "GaussianRBM": {
        **_CONTINUOUS,
        **_LAYERS,
        **_DOUBTFUL,
        "scale_": _reals("d", 0),
        "training_rates": _optional(_marginals("m")),
        "training_clusters": _optional(_marginals("km")),
    },
    "ProductOfExperts": {
        **_CONTINUOUS,
        **_TRANSFORMER,
        "components_": _reals("md"),
        "experts_": _labels("m"),
        "location_": _reals("d"),
    },
    "ExponentialFamily": {
        **_EVERY,
        **_METHODS,
        **_NOISE_STD,
        "coef_": _reals("m"),
        "noise_seed": _COUNT,
        "gaussian_noise": _or_none(_GAUSSIAN),
        "support": _or_none(_SUPPORT),
        "edges": _or_none(_record(normals=_reals("ed"), offsets=_reals("e"))),
    },
    "LogBilinear": {
        **_EVERY,
        "classes_": _labels("v"),
        "contexts_": _labels("c"),
        "groups_": _reals("d", -1),
        "context_groups_": _reals("c", -1),
        "experience": _optional(
            _record(n_rows=_WEIGHT, counts=Field(_by_id), squares=Field(_squares))
        ),
        "item_embeddings_": _reals("vm"),
        "intercept_": _reals("v"),
        "context_embeddings_": _reals("cm"),
        "position_weights_": _reals("dm"),
        "loss_curve_": _optional(_CURVE),
        "validation_loss_curve_": _optional(_CURVE),
    },
}
