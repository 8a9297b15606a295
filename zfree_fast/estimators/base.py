"""What every estimator shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from ..data.memory import require_memory
from ..data.shards import is_dask
from ..data.tables import Table, read_table
from ..engines.threads import Threads
from ..kernels import devices
from ..saving.archive import FilePath
from . import storing
from .arguments import Rule


class LogPartition(NamedTuple):
    """log Z, its standard error, and how it was found."""

    value: float
    stderr: float
    method: str


def generator(random_state: Any) -> np.random.Generator:
    """Return a stream seeded by anything that scikit-learn takes, or by a ``Generator``."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    seeds = check_random_state(random_state).randint(1 << 32, size=4, dtype=np.uint32)
    return np.random.default_rng(seeds)


class Estimator(BaseEstimator):
    """Checks on arguments and columns, the random stream, and all-or-nothing fits."""

    _rules: ClassVar[dict[str, Rule]]
    device: str
    n_threads: int | None
    random_state: Any
    verbose: int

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

    def _check_arguments(self) -> None:
        for name, rule in self._rules.items():
            rule.check(name, getattr(self, name))

    def _engine(self) -> Threads:
        return Threads(self.n_threads, devices.named(self.device))

    def _require_memory(self, n_bytes: int, size: str, advice: str) -> None:
        """Refuse a fit of some size, in words, if it would run out of memory."""
        work = f"Fitting {type(self).__name__} with {size}"
        require_memory(n_bytes, work, advice, devices.named(self.device))

    def _check_columns(
        self, X: Any, width: int, expected: int | None, check_names: bool = True
    ) -> None:
        """Record the width and names of ``X``, or compare them if a width is ``expected``."""
        X = X._meta if is_dask(X) else X  # an empty table with the same columns
        if check_names:  # ensure_2d=False leaves the width to the lines below
            validate_data(self, X, reset=expected is None, skip_check_array=True, ensure_2d=False)
        if expected is None:
            self.n_features_in_ = width
        elif width != expected:
            raise ValueError(
                f"X has {width} features, but {type(self).__name__} is expecting {expected} "
                "features as input. Pass the columns that it was fitted on, in order."
            )

    def _table(self, X: Any, width: int | None, needs_names: bool = True) -> Table:
        """Read ``X``. Record its width and names, or compare them if ``width`` is given.

        The model's own draws are arrays, so the calls that take them back need no names.
        """
        table = read_table(X)
        self._check_columns(X, table.values.shape[1], width, needs_names or bool(table.names))
        return table

    def _generator(self) -> np.random.Generator:
        """Return the next stream of ``random_state_``, which calls share so that none repeats."""
        if not hasattr(self, "random_state_"):
            self.random_state_ = check_random_state(self.random_state)
        return generator(self.random_state_)

    @contextmanager
    def _fitting(self, *, afresh: bool) -> Iterator[Threads]:
        """Check the arguments, and put the estimator back as it was if the fit fails."""
        self._check_arguments()
        before = dict(vars(self))
        try:
            if afresh:
                self.__dict__.pop("random_state_", None)
            with self._engine() as engine:
                yield engine
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise
