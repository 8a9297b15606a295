"""What every estimator shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from ..inputs.frames import column_names, stacked
from ..inputs.labels import Labels, by_label, fitted_labels, require_same_columns
from ..inputs.no_answer import blanked
from ..inputs.observed import Observed, read_observed
from ..inputs.tables import Table, read_table
from ..kernels.device import Device
from ..kernels.placement import named
from ..messages import ArgumentError
from ..methods.job import Fit, Job
from ..methods.table import Part, checked, methods_for
from ..runtime.blas import limited_blas
from ..runtime.memory import require_memory
from ..runtime.shards import is_dask
from ..runtime.threads import Threads, available_threads
from ..saving import storing
from ..saving.files import FilePath
from ..saving.storing import CLASSES
from .arguments import RULES, Rule, one_of
from .gpu_input import GIVEN_GPU_ARRAYS

E = TypeVar("E")
Seed = int | np.random.RandomState | np.random.Generator | None


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def estimator(cls: type[E]) -> type[E]:
    """Write the constructor that stores a class's arguments, and let `load` find the class."""
    made: Any = dataclass(cls, eq=False, repr=False, match_args=False)
    for name in vars(made).keys() & {each.name for each in fields(made)}:
        delattr(made, name)
    # Dask would take a dataclass for its fields alone, and so confuse two fits.
    del made.__dataclass_fields__, made.__dataclass_params__
    CLASSES[cls.__name__] = cls
    return cls


def generator(random_state: Seed) -> np.random.Generator:
    """Return a stream seeded by anything that scikit-learn takes, or by a ``Generator``."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    seeds = check_random_state(random_state).randint(1 << 32, size=4, dtype=np.uint32)
    return np.random.default_rng(seeds)


class Estimator(BaseEstimator):
    """Checks on arguments and columns, the random stream, and all-or-nothing fits."""

    _rules: ClassVar[dict[str, Rule]] = {}
    _parts: ClassVar[Part] = Part(0)  # of its model, which decide the methods that it offers
    _has_auto: ClassVar[bool] = False
    device: str
    n_threads: int | None
    random_state: Any
    verbose: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = "missing_values" in vars(self)
        return tags

    def __sklearn_clone__(self) -> Self:
        """Keep a model that is the ``noise``, since its clone would be unfitted."""
        clone, noise = super().__sklearn_clone__(), getattr(self, "noise", None)
        return clone.set_params(noise=noise) if hasattr(noise, "log_likelihood") else clone

    def set_params(self, **params: Any) -> Self:
        """Set some arguments. Another ``random_state`` starts another stream."""
        if not np.array_equal(params.get("random_state", self.random_state), self.random_state):
            self.__dict__.pop("random_state_", None)
        return super().set_params(**params)

    def save(self, path: FilePath) -> None:
        """Write the fitted model to one ``.npz`` file, for `zfree_fast.load` in any later release.

        The file has no pickle. If saving fails, an earlier file of that name is left as it was.
        Arguments that are code, such as ``statistics``, are left out: pass them again to `load`.

        Parameters
        ----------
        path : str or path-like
            The file's name, to which no suffix is added.
        """
        storing.save(self, path)

    def _argument_rules(self) -> dict[str, Rule]:
        methods = one_of(*["auto"] * self._has_auto, *methods_for(self._parts))
        rules = RULES | {"method": methods} | self._rules
        return {name: rule for name, rule in rules.items() if name in vars(self)}

    def _check_arguments(self) -> None:
        for name, rule in self._argument_rules().items():
            rule.check(name, getattr(self, name))

    def _device(self) -> Device:
        """Return where to work. GPU arrays choose their card, if there is a choice."""
        return named("cuda" if GIVEN_GPU_ARRAYS.get() and "device" in vars(self) else self.device)

    @contextmanager
    def _engine(self, device: Device | None = None) -> Iterator[Threads]:
        count = int(self.n_threads or available_threads())
        with limited_blas(count), Threads(count, device or self._device()) as engine:
            yield engine

    def _require_memory(self, n_bytes: int, size: str, advice: str) -> None:
        """Refuse a fit of some size, in words, if it would run out of memory."""
        work = f"Fitting {type(self).__name__} with {size}"
        require_memory(n_bytes, work, advice, self._device())

    def _check_columns(
        self, X: Any, width: int, expected: int | None, check_names: bool = True
    ) -> None:
        """Record the width and names of ``X``, or compare them if a width is ``expected``."""
        X = X._meta if is_dask(X) else stacked(X)  # for Dask, an empty table with the same columns
        names = column_names(X)
        if check_names:  # ensure_2d=False leaves the width to the lines below
            validate_data(self, X, reset=expected is None, skip_check_array=True, ensure_2d=False)
        if expected is None:
            self.n_features_in_ = width
            self._name_columns(names)
        elif width == expected:
            require_same_columns(names, fitted_labels(self))
        else:
            raise ValueError(
                f"X has {width} features, but {type(self).__name__} is expecting {expected} "
                "features as input. Pass the columns that it was fitted on, in order."
            )

    def _name_columns(self, names: Labels) -> None:
        """Record the columns' labels, in scikit-learn's attribute if they are all strings."""
        self.__dict__.pop("_column_labels", None)
        if names and all(type(name) is str for name in names):
            self.feature_names_in_ = np.array(names, object)
        elif names:
            self._column_labels = names

    def _one_row(self, values: Any, name: str) -> Any:
        """Return something for each column, in the columns' order whatever its labels'."""
        return by_label(values, fitted_labels(self), name, "the model's columns")

    def _table(self, X: Any, width: int | None, needs_names: bool = True) -> Table:
        """Read ``X``. Record its width and names, or compare them if ``width`` is given.

        The model's own draws are arrays, so the calls that take them back need no names.
        """
        table = read_table(X)
        self._check_columns(X, table.values.shape[1], width, needs_names or bool(table.names))
        return blanked(table, getattr(self, "missing_values", ()))

    def _observed(self, X: Any, *, are_declared: bool = False) -> Observed:
        """Read training data. Unless its values ``are_declared``, refuse an unlisted code."""
        check_codes = vars(self)["missing_values"] is not None and not are_declared
        return read_observed(self._table(X, width=None), check_codes=check_codes)

    def _stream(self) -> np.random.RandomState | np.random.Generator:
        """Return ``random_state_``, which calls share so that none repeats."""
        if not hasattr(self, "random_state_"):
            is_stream = isinstance(seed := self.random_state, np.random.Generator)
            self.random_state_ = seed if is_stream else check_random_state(seed)
        return self.random_state_

    def _generator(self) -> np.random.Generator:
        """Return a generator that continues the estimator's stream."""
        return generator(self._stream())

    def _repeatable(self) -> np.random.Generator:
        """Return a stream for a fit that must repeat, with or without ``random_state``."""
        return generator(0 if self.random_state is None else self.random_state)

    @contextmanager
    def _fitting(self, *, afresh: bool = True) -> Iterator[Threads]:
        """Check the arguments, and put the estimator back as it was if the fit fails."""
        self._check_arguments()
        before = dict(vars(self))
        try:
            for name in "nce_log_partition_", "_known", "_unchecked", *["random_state_"] * afresh:
                self.__dict__.pop(name, None)
            with self._engine() as engine:
                yield engine
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _job(self, engine: Threads) -> Job:
        """Return the arguments as `solve` takes them."""
        names = {each.name for each in fields(Job)} & vars(self).keys()
        given: dict[str, Any] = {name: getattr(self, name) for name in names}
        given |= {name: int(value) for name, value in given.items() if isinstance(value, Integral)}
        if given.get("noise") is self:
            raise ArgumentError("noise is the model being fitted. Pass a copy.deepcopy of it.")
        quick, auto = methods_for(self._parts)[0], given["method"] == "auto"
        given |= {"method": quick if auto else given["method"], "quick_method": quick, "auto": auto}
        return checked(Job(type(self).__name__, engine, self._generator, self._repeatable, **given))

    def _record(self, fit: Fit[Any]) -> None:
        """Set the attributes that say how a fit went."""
        self.method_, self.solver_ = fit.method, fit.solver
        self.loss_curve_, self.n_iter_ = fit.losses, len(fit.losses)
        if fit.log_partition is not None:
            self.nce_log_partition_ = fit.log_partition
