"""What every estimator shares."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from numbers import Integral
from operator import attrgetter, is_
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ..inputs.frames import stacked
from ..inputs.labels import Labels, require_same_columns
from ..inputs.no_answer import blanked, check_new_rows, check_training_rows
from ..inputs.observed import Observed, read_observed
from ..inputs.tables import Table, read_table
from ..kernels.device import Device
from ..kernels.placement import named
from ..messages import ArgumentError
from ..methods.job import Job
from ..methods.table import METHODS, Part, checked, methods_for
from ..runtime.blas import limited_blas
from ..runtime.memory import require_memory
from ..runtime.shards import is_dask
from ..runtime.threads import Threads
from ..saving import storing
from ..saving.files import FilePath
from ..saving.schema import parts_of
from ..saving.storing import CLASSES
from .arguments import RULES, Checker, Rule, one_of
from .fitted import Fitted, generator
from .gpu_input import GIVEN_GPU_ARRAYS

E = TypeVar("E")
F = TypeVar("F", bound=Fitted)


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def estimator(cls: type[E]) -> type[E]:
    """Write a class's constructor and its fitted attributes, and let `load` find the class."""
    made: Any = dataclass(cls, eq=False, repr=False, match_args=False)
    names = [each.name for each in fields(made)]
    for name in vars(made).keys() & names:
        delattr(made, name)
    # Dask would take a dataclass for its fields alone, and so confuse two fits.
    del made.__dataclass_fields__, made.__dataclass_params__
    made._get_arguments = attrgetter(*names)
    for part in parts_of(made._fitted_type):
        if part.attribute.endswith("_"):
            setattr(made, part.attribute, _fitted_attribute(part.attribute, part.nullable))
    CLASSES[cls.__name__] = cls
    return cls


def _fitted_attribute(name: str, is_nullable: bool) -> property:
    """Return the property through which users read and replace one field of the fitted model."""

    def read(self: "Estimator[Any]") -> Any:
        fitted = self._fitted_for(name)
        if fitted is None or (getattr(fitted, name) is None and not is_nullable):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        value = getattr(fitted, name)
        if name != "feature_names_in_" and not np.isscalar(value):
            fitted.lent.add(name)
        return value

    def write(self: "Estimator[Any]", value: Any = None) -> None:
        fitted = self._fitted_for(name) or self._fitted_type()
        fitted.lent.add(name)
        self._fitted = replace(fitted, **{name: value})

    return property(read, write, write, "See the class's attributes.")


class Estimator(BaseEstimator, Generic[F]):
    """Checks on arguments and columns, around one `Fitted` object."""

    _rules: ClassVar[dict[str, Rule]] = {}
    _parts: ClassVar[Part] = Part(0)  # Its model's parts decide the methods that it offers.
    _has_auto: ClassVar[bool] = False
    _calls_use_blas: ClassVar[bool] = True  # If not, only `fit` has to limit BLAS's threads.
    _get_arguments: ClassVar[Callable[[Any], tuple[Any, ...]]]
    _fitted_type: type[F]
    _fitted: F | None = None

    device: str
    n_threads: int | None
    random_state: Any
    verbose: int

    if TYPE_CHECKING:  # `estimator` adds the fitted attributes, which a checker cannot see.

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = "missing_values" in vars(self)
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_clone__(self) -> Self:
        """Keep a model that is the ``noise``, since its clone would be unfitted."""
        clone, noise = super().__sklearn_clone__(), getattr(self, "noise", None)
        return (
            clone.set_params(noise=deepcopy(noise)) if hasattr(noise, "log_likelihood") else clone
        )

    def set_params(self, **params: Any) -> Self:
        """Set some arguments. Another ``random_state`` starts another stream."""
        seed = params.get("random_state", self.random_state)
        if self._fitted and not np.array_equal(seed, self.random_state):
            self._fitted = replace(self._fitted, random_state_=None)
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

    def _checker(self) -> Checker:
        return self._checker_given(tuple(METHODS))  # A user may add a method at any time.

    @classmethod
    @cache
    def _checker_given(cls, _all_methods: tuple[str, ...]) -> Checker:
        methods = one_of(*["auto"] * cls._has_auto, *methods_for(cls._parts))
        return Checker(RULES | {"method": methods} | cls._rules)

    def _check_arguments(self) -> None:
        self._checker().check(vars(self))

    def _fitted_for(self, attribute: str) -> F | None:
        """Return any fitted model, after any work that an attribute has been waiting for."""
        fitted = self._fitted
        return self._finished(fitted) if fitted and attribute in fitted.unfinished else fitted

    def _finished(self, fitted: F) -> F:
        if fitted.unfinished:
            with self._engine() as engine:
                fitted.finish(engine)
        return fitted

    def _current_fit(self) -> F:
        """Return the fitted model, which a call reads once."""
        return self._finished(self._checked_fit())

    def _checked_fit(self) -> F:
        """Return the fitted model, finished or not. Check any argument that has changed."""
        if self._fitted is None:
            check_is_fitted(self)
        fitted, arguments = cast(F, self._fitted), type(self)._get_arguments(self)
        if not (fitted.arguments and all(map(is_, arguments, fitted.arguments))):
            fitted.require_whole()
            self._check_arguments()
            fitted.arguments = arguments
        return fitted

    @contextmanager
    def _fitting(self, earlier: F | None = None) -> Iterator[tuple[F, Threads]]:
        """Yield a new fitted model, or a copy of an earlier one, and take it if all goes well."""
        self._check_arguments()
        fitted = earlier.continued() if earlier else self._fitted_type()
        with _limiting_blas(Threads(self.n_threads, self._device(), self.verbose)) as engine:
            yield fitted, engine
        self._fitted = fitted

    def _device(self) -> Device:
        """Return where to work. GPU arrays choose their card, if there is a choice."""
        return named("cuda" if GIVEN_GPU_ARRAYS.get() and "device" in vars(self) else self.device)

    def _engine(self, device: Device | None = None) -> AbstractContextManager[Threads]:
        """Return the threads for one call of a fitted model."""
        threads = Threads(self.n_threads, device or self._device(), self.verbose)
        return _limiting_blas(threads) if self._calls_use_blas else threads

    def _require_memory(self, n_bytes: int, size: str, advice: str) -> None:
        """Refuse a fit of some size, in words, if it would run out of memory."""
        work = f"Fitting {type(self).__name__} with {size}"
        require_memory(n_bytes, work, advice, self._device())

    def _require_room(self, n_rows: int, width: int) -> None:
        """Refuse a table whose shape alone is too large to fit, before any cell is read."""

    def _learn_columns(self, fitted: F, X: Any, width: int, names: Labels) -> None:
        """Record the columns of the training data."""
        if names:  # scikit-learn refuses a mixture of strings and other labels.
            _check_names(BaseEstimator(), X, reset=True)
        fitted.name_columns(width, names)

    def _check_columns(
        self, fitted: F, X: Any, names: Labels, widths: tuple[int, int], needs_names: bool = True
    ) -> None:
        """Compare the labels of ``X`` with the model's, and then the two ``widths``."""
        are_same = names == fitted.labels
        if not are_same and (names or (needs_names and fitted.feature_names_in_ is not None)):
            _check_names(self, X, reset=False)
        if widths[0] != widths[1]:
            raise ValueError(
                f"X has {widths[0]} features, but {type(self).__name__} is expecting {widths[1]} "
                "features as input. Pass the columns that it was fitted on, in order."
            )
        if not are_same:
            require_same_columns(names, fitted.labels)

    def _read_table(self, X: Any, fitted: F | None) -> Table:
        """Read ``X`` for a fitted model, or else for a fit. Blank any ``missing_values``."""
        table = read_table(X)
        if fitted is None:
            self._require_room(*table.values.shape)
        return blanked(table, vars(self).get("missing_values", ()))

    def _table(self, fitted: F, X: Any, width: int, needs_names: bool = True) -> Table:
        """Read rows for a fitted model. Its draws are arrays, so some calls need no names."""
        table = self._read_table(X, fitted)
        widths = table.values.shape[1], width
        self._check_columns(fitted, X, table.names, widths, needs_names and not table.of_letters)
        ranges = fitted.ranges
        if ranges is not None and ranges.shape == (2, width) and self.missing_values is not None:
            check_new_rows(table, ranges, may_be_counts="binarize" in vars(self))
        return table

    def _training_table(self, fitted: F, X: Any, *, are_declared: bool = False) -> Table:
        """Read training data, and record their columns. Look for codes, unless ``are_declared``."""
        table, arguments = self._read_table(X, fitted=None), vars(self)
        self._learn_columns(fitted, X, table.values.shape[1], table.names)
        only_bits = arguments.get("binarize", 0) is None  # Their readers refuse any third value.
        are_declared |= any(arguments.get(name) is not None for name in ("categories", "alphabet"))
        if are_declared or only_bits or arguments.get("missing_values", ()) is None:
            return table
        ranges = check_training_rows(table, may_list=(may_list := "missing_values" in arguments))
        if may_list and (Part.SCORES in self._parts or "binarize" in arguments):
            fitted.ranges = ranges  # The other models refuse any value that they have not seen.
        return table

    def _observed(self, fitted: F, X: Any, *, are_declared: bool = False) -> Observed:
        """Read training data with missing values."""
        return read_observed(self._training_table(fitted, X, are_declared=are_declared))

    def _repeatable(self) -> np.random.Generator:
        """Return a stream for a fit that must repeat, with or without ``random_state``."""
        return generator(0 if self.random_state is None else self.random_state)

    def _job(self, fitted: F, engine: Threads) -> Job:
        """Return the arguments as `solve` takes them."""
        names = {each.name for each in fields(Job)} & vars(self).keys()
        given: dict[str, Any] = {name: getattr(self, name) for name in names}
        given |= {name: int(value) for name, value in given.items() if isinstance(value, Integral)}
        if given.get("noise") is self:
            raise ArgumentError("noise is the model being fitted. Pass a copy.deepcopy of it.")
        quick, auto = methods_for(self._parts)[0], given["method"] == "auto"
        given |= {"method": quick if auto else given["method"], "quick_method": quick, "auto": auto}
        stream = partial(fitted.generator, self.random_state)
        return checked(Job(type(self).__name__, engine, stream, self._repeatable, **given))


@contextmanager
def _limiting_blas(threads: Threads) -> Iterator[Threads]:
    with limited_blas(threads.n_wanted), threads:
        yield threads


def _check_names(model: BaseEstimator, X: Any, *, reset: bool) -> None:
    """Give scikit-learn's own warnings and errors about the columns' names, and no others."""
    X = X._meta if is_dask(X) else stacked(X)  # Dask's is an empty table with the same columns.
    validate_data(model, X, reset=reset, skip_check_array=True, ensure_2d=False)
