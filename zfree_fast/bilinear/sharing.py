"""Updating a few rows of a fitted model's tables in place, without anyone seeing them change.

`partial_fit` works out the new rows aside. It writes them into a table only if nobody else can see
that table, and otherwise into a copy. So the fitted model records who may be looking:

- ``n_readers`` counts the calls that are in progress on it;
- ``private`` names the tables that have never left it, as an attribute or in a copy or a pickle.

One lock covers those records, and the writing. No call holds it while it computes.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..base.estimator import Estimator
from ..kernels.layout import Array
from .fitted import TABLES, FittedBilinear

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # No child may inherit the lock while it is held.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Change(NamedTuple):
    """New values for some rows of a table."""

    rows: Array
    values: Array


class SharingEstimator(Estimator[FittedBilinear]):
    """An estimator that knows when its tables are its own."""

    def __getstate__(self) -> dict[str, Any]:
        with _lock:
            if self._fitted:
                self._fitted.private = frozenset()
            return dict(super().__getstate__())

    def _current_fit(self) -> FittedBilinear:
        """Return the fitted model, which the caller may keep. A call uses `_reading` instead."""
        with _lock:
            fitted = super()._current_fit()
            fitted.private = frozenset()
            return fitted

    @contextmanager
    def _reading(self) -> Iterator[FittedBilinear]:
        """Yield the fitted model, which stays as it is until the block ends."""
        with _lock:
            fitted = super()._current_fit()
            fitted.n_readers += 1
        try:
            yield fitted
        finally:
            with _lock:
                fitted.n_readers -= 1

    def _commit(
        self, earlier: FittedBilinear, fitted: FittedBilinear, changes: dict[str, Change]
    ) -> None:
        """Change each table of a continuation of the model that is being read, and take it."""
        with _lock:
            is_alone = earlier is self._fitted and earlier.n_readers == 1
            writable = fitted.private | earlier.private if is_alone else fitted.private
            tables = {
                name: table
                if name in writable
                else np.array(table, changes[name].values.dtype, order="C")
                for name, table in fitted.tables().items()
            }
            fitted.set_tables(tables)
            before = {name: tables[name][change.rows] for name, change in changes.items()}
            try:
                for name, change in changes.items():
                    tables[name][change.rows] = change.values
                self._fitted = fitted
            finally:
                if self._fitted is not fitted:  # Ctrl-C came between the writes.
                    for name, change in changes.items():
                        tables[name][change.rows] = before[name]


S = TypeVar("S", bound=SharingEstimator)


def lending(cls: type[S]) -> type[S]:
    """Make each of an estimator's tables cease to be private when a user reads its attribute."""

    def lent(name: str, plain: Any) -> property:
        def read(self: S) -> Any:
            with _lock:
                if self._fitted:
                    self._fitted.private -= {name}
                return plain.fget(self)

        return plain.getter(read)

    for name in TABLES & vars(cls).keys():
        setattr(cls, name, lent(name, vars(cls)[name]))
    return cls
