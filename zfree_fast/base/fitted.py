"""A fitted model as one object.

`fit` fills a new one aside, and the estimator takes it in one assignment. A call reads it once, so
it never sees half of a refit, and a fit that fails leaves nothing to undo.

A field whose name ends in an underscore is a public attribute of the estimator. Setting one makes
a new object. A change in place makes none, so what is derived from the parameters is kept beside
their checksum. Only a user who has been lent an array can make such a change, so until then no
checksum is taken twice.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from ..inputs.labels import Labels
from ..kernels.device import CPU, Device
from ..kernels.layout import Array
from ..mcmc.partition import Estimate
from ..methods.job import Fit
from ..runtime.threads import Threads
from ..saving import schema
from ..saving.schema import COUNT, CURVE, FLAG, NUMBER, TEXT, Kind, Sizes, saved
from ..saving.values import Record
from .checksums import checksum

D = TypeVar("D")
RandomStream = np.random.RandomState | np.random.Generator
Seed = int | RandomStream | None


def _read_width(name: str, value: Any, sizes: Sizes) -> int:
    schema.check_shape(name, (COUNT.read(name, value, sizes),), "d", sizes)
    return value


def _read_column_labels(name: str, value: Any, sizes: Sizes) -> list[Any]:
    if schema.list_of(Hashable, "labels").read(name, value, sizes):
        schema.check_shape(name, (len(value),), "d", sizes)
    return value


WIDTH = Kind(_read_width)
_STREAM = schema.plain(lambda value: isinstance(value, RandomStream), "a stream")
_ESTIMATE = schema.record(Estimate, value=NUMBER, stderr=NUMBER, method=TEXT)


class _NoSeed(ISeedSequence):
    """A blank state, for a generator that is about to be seeded another way."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return [0] * n_words


def _random_state(seed: int | np.random.RandomState | None) -> np.random.RandomState:
    """Do scikit-learn's ``check_random_state``, but faster for an integer.

    ``RandomState(seed)`` spends 95% of its time on a state from entropy, which it then overwrites.
    """
    if type(seed) is not int:
        return check_random_state(seed)
    stream = np.random.RandomState(np.random.MT19937(_NoSeed()))  # type: ignore[arg-type]
    stream.seed(seed)
    return stream


def generator(random_state: Seed) -> np.random.Generator:
    """Return a stream seeded by anything that scikit-learn takes, or by a ``Generator``."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    seeds = _random_state(random_state).randint(1 << 32, size=4, dtype=np.uint32)
    return np.random.default_rng(seeds)


@dataclass(eq=False, repr=False)
class Fitted:
    """The columns that a model was fitted to, and its random stream."""

    n_features_in_: int = saved(WIDTH)
    feature_names_in_: Array | None = saved(schema.labels("d"), optional=True)
    column_labels: Labels = saved(Kind(_read_column_labels), "column_numbers", optional=True)
    ranges: Array | None = saved(schema.reals("2d"), "training_ranges", of_training=True)
    n_iter_: int | None = saved(COUNT, optional=True)
    random_state_: RandomStream | None = saved(_STREAM, optional=True)
    # These attributes' arrays have been in a user's hands. Copies share the set, as they do arrays.
    lent: set[str] = field(default_factory=set)
    # The estimator's arguments, as they were when a call last checked them.
    arguments: tuple[Any, ...] = field(default=(), init=False)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the traces of calls. Whatever is pickled alongside may share the arrays."""
        return vars(self) | {"arguments": (), "lent": {"pickle"}}

    @classmethod
    def upgrade_version_1(cls, parts: Record, arguments: dict[str, Any]) -> None:
        """Add the parts that a file of format version 1 lacks."""

    @classmethod
    def upgrade_version_2(cls, parts: Record) -> None:
        """Move the parts that only a file of format version 2 has."""

    @property
    def unfinished(self) -> tuple[str, ...]:
        """The attributes that must wait for `finish`."""
        return ()

    def finish(self, engine: Threads) -> None:
        """Do any work that training has put off until the model is used."""

    @property
    def labels(self) -> Labels:
        """The columns' labels, whatever their type."""
        names = self.feature_names_in_
        return (self.column_labels if names is None else list(names)) or None

    def name_columns(self, width: int, labels: Labels) -> None:
        """Record the columns. scikit-learn's attribute takes only labels that are all strings."""
        self.n_features_in_ = width
        if labels and all(type(label) is str for label in labels):
            self.feature_names_in_ = np.array(labels, object)
        elif labels:
            self.column_labels = labels

    def stream(self, seed: Seed) -> RandomStream:
        """Return the stream that all calls share, which starts from the seed when first used."""
        if self.random_state_ is None:
            stream = seed if isinstance(seed, np.random.Generator) else _random_state(seed)
            self.random_state_ = stream
        return self.random_state_

    def generator(self, seed: Seed) -> np.random.Generator:
        """Return a new generator from `stream`, so that no two calls draw alike."""
        return generator(self.stream(seed))

    def shared_generator(self, seed: Seed) -> np.random.Generator:
        """Return a generator on `stream`'s own bits, which is quicker than seeding one."""
        stream = self.stream(seed)
        if isinstance(stream, np.random.Generator):
            return stream
        return np.random.Generator(stream._bit_generator)

    def continued(self) -> Self:
        """Return a copy for `partial_fit` to change."""
        return replace(self)

    def require_whole(self) -> None:
        """Raise if a user has set some of the parameters by hand, and not the rest."""
        for part in schema.parts_of(type(self)):  # type: ignore[arg-type]
            may_lack = part.optional or part.nullable or part.attribute == "n_features_in_"
            if not may_lack and getattr(self, part.attribute) is None:
                raise NotFittedError(f"The model has no {part.attribute}. Call fit, or set it.")

    def check(self) -> None:
        """Raise for what the saved parts' own checks cannot see, such as a lack of symmetry."""


@dataclass(eq=False, repr=False)
class Solved(Fitted):
    """How a fit by one of the `methods` went."""

    solver_: str | None = saved(TEXT, optional=True)
    method_: str | None = saved(TEXT, optional=True)
    loss_curve_: list[float] | None = saved(CURVE, optional=True)
    nce_log_partition_: float | None = saved(NUMBER, optional=True)

    @classmethod
    def upgrade_version_1(cls, parts: Record, arguments: dict[str, Any]) -> None:
        """Take the method from the arguments, since no fit chose its own."""
        super().upgrade_version_1(parts, arguments)
        if "solver_" in parts:
            parts["method_"] = arguments.get("method")

    def record(self, fit: Fit[Any]) -> None:
        """Take the attributes from the end of a fit."""
        self.method_, self.solver_ = fit.method, fit.solver
        self.loss_curve_, self.n_iter_ = fit.losses, len(fit.losses)
        self.nce_log_partition_ = fit.log_partition


@dataclass(eq=False, repr=False)
class FittedDensity(Fitted, ABC, Generic[D]):
    """A model of whole rows, and what is known about it while its parameters stay as they are."""

    log_partition: Estimate | None = saved(_ESTIMATE, optional=True)
    # These are the clusters of the latest rows that `log_partition` was given. A model with
    # modes saves them, since only it knows their width.
    given_centres: Array | None = None
    # This is true if the method need not have given the model the training data's marginals.
    is_unchecked: bool | None = saved(FLAG, "doubtful", optional=True)
    # This is what a look at such a model's draws found, which is empty if nothing was wrong.
    marginals_warning: str | None = None
    checksums: list[Any] | None = None
    _kept: tuple[Any, D, list[Any]] | None = field(default=None, init=False)
    # This holds each parameter and its latest checksum, by the parameter's id.
    _summed: dict[int, tuple[Any, Any]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.checksums is None and self._knows_something:
            self.checksums = self._current_checksums()

    def __getstate__(self) -> dict[str, Any]:
        # Copies would lose their ids, and the alignment that kernels need.
        state: dict[str, Any] = super().__getstate__() | {"_kept": None, "_summed": {}}
        return state if self._knows_something else state | {"checksums": None}

    @property
    def _knows_something(self) -> bool:
        return bool(self.log_partition or self.is_unchecked or self.given_centres is not None)

    def _current_checksums(self) -> list[Any]:
        known = {} if self.lent else self._summed
        pairs = [known.get(id(each)) or (each, checksum(each)) for each in self.parameters()]
        self._summed = {id(pair[0]): pair for pair in pairs}
        return [pair[1] for pair in pairs]

    @abstractmethod
    def parameters(self) -> tuple[Any, ...]:
        """Return the values that fix the distribution, as they are."""

    @abstractmethod
    def build(self, reading: Any, device: Device) -> D:
        """Check the parameters, and return their distribution. See `distribution`."""

    @classmethod
    def upgrade_version_1(cls, parts: Record, arguments: dict[str, Any]) -> None:
        """Supply one cluster, and mark a fit as unchecked, since none was checked."""
        super().upgrade_version_1(parts, arguments)
        marginals = parts.get("training_rates", parts.get("seen", {}).get("visible_means"))
        if marginals is not None:
            parts["training_clusters"] = np.array([marginals])
            if "solver_" in parts:
                parts["doubtful"] = True

    def distribution(self, reading: Any = None, device: Device = CPU) -> D:
        """Return the distribution, which is built only if something has changed.

        ``reading`` is any argument of the estimator's that decides how a table is read. A GPU's
        distribution is not kept, since the next call may be on another card or stream.
        """
        now = self._current_checksums()
        if now != self.checksums:
            self.forget()
            self.checksums = now
        if device.is_gpu:
            return self.build(reading, device)
        # Another thread may have kept what it built before a change, so each has its own checksums.
        if (kept := self._kept) is None or kept[0] is not reading or kept[2] != now:
            self._kept = kept = reading, self.build(reading, device), now
        return kept[1]

    def forget(self) -> None:
        """Drop all that was known about the parameters."""
        self.log_partition = self.given_centres = self.is_unchecked = None
        self.marginals_warning = self.checksums = self._kept = None

    def with_given_centres(self, distribution: Any) -> Any:
        """Return a distribution whose draws also start from the rows given to `log_partition`."""
        centres = self.given_centres
        return distribution if centres is None else distribution.also_from(centres)

    def check(self) -> None:
        """Raise unless the parameters make a distribution, and forget what no longer holds."""
        self.distribution(self._kept[0] if self._kept else None)

    def continued(self) -> Self:
        """Return a copy for `partial_fit` to change, of which nothing is known yet."""
        (later := replace(self)).forget()
        return later

    def mark_unchecked(self) -> None:
        """Note that these parameters are from a method that need not match the marginals."""
        self.is_unchecked = True
        self.checksums = self._current_checksums()
