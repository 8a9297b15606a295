"""What a fitted model of binary data can do."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..data.levels import Levels, between_levels, in_levels
from ..data.memory import require_result
from ..data.missing import fill_like, fill_table, find_missing
from ..data.rows import Rows
from ..data.shards import refuse_dask
from ..data.tables import Table
from ..engines.threads import Threads
from ..inference.exact import Enumeration, is_small
from ..inference.imputation import Imputer
from ..inference.sampling import TemperedSampler
from ..kernels import devices
from ..kernels.devices import Device
from ..kernels.layout import Array
from ..models.protocols import Model
from ..objectives.bit_flips import PSEUDOLIKELIHOOD
from ..solvers.minibatch import new_key
from . import feedback
from .arguments import one_of, whole
from .base import LogPartition, generator
from .density import CHAINS, Annealing, Density


class BinaryModel(Density):
    """Scores, likelihoods, draws and imputation, for any model of bits."""

    binarize: float | None

    @abstractmethod
    def _arrays(self) -> tuple[Array, ...]:
        """Return arrays that fix the distribution, from the public attributes."""

    @abstractmethod
    def _model(self, device: Device, dtype: DTypeLike | None = None) -> Model:
        """Return the model that the public attributes describe, after checking them."""

    @abstractmethod
    def _decode(self, table: Table, only_bits: bool = False) -> Rows:
        """Read rows to be scored by a fitted model."""

    @abstractmethod
    def _levels(self) -> Levels:
        """Return the data's values for off and on."""

    def _energy_at_zero(self) -> float:
        """Return what `energy` adds to the 0/1 model's."""
        return 0.0

    def _result_dtype(self, _rows: Rows) -> np.dtype[Any]:
        return np.dtype(np.float64)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def score_samples(self, X: Any) -> Array:
        """Return each row's exact log-pseudolikelihood, the sum of log p(x_i | the rest).

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows coded as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Higher is better.
        """
        model, rows = self._fitted(X)
        with self._engine() as engine:
            return (-PSEUDOLIKELIHOOD.losses(model, rows, engine)).astype(self._result_dtype(rows))

    def energy(self, X: Any) -> Array:
        """Return each row's -log of the unnormalised probability: for an RBM, its free energy.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows coded as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Lower is likelier.
        """
        model, rows = self._fitted(X)
        with self._engine() as engine:
            energies = engine.energies(model, rows) + self._energy_at_zero()
        return energies.astype(self._result_dtype(rows), copy=False)

    def log_partition(
        self, X: Any = None, *, n_chains: int = CHAINS, n_temperatures: int | str = "auto"
    ) -> LogPartition:
        """Return log Z, the log of the sum of ``exp(-energy)`` over every state.

        It is exact for up to 25 bits, or 25 units in an RBM's smaller layer. Beyond that it is
        estimated by annealed importance sampling, with a warning if it cannot be trusted. A call
        with no arguments returns the latest result, until the parameters change.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features), optional
            Annealing starts from these rows' rates. The default is the training data's rates, or
            the model's own if it has no training data.
        n_chains : int, default=256
            Independent runs of annealing.
        n_temperatures : int or "auto", default="auto"
            Sweeps in each run. ``"auto"`` aims at a standard error of 0.02, within a limit on work.

        Returns
        -------
        value : float
            log Z.
        stderr : float
            Its standard error, which is 0 if it is exact.
        method : {"exact", "ais"}
            How it was found.
        """
        settings, model = Annealing.read(n_chains, n_temperatures), self._ready(np.float64)
        if X is not None:
            rows = self._decode(self._table(X, model.width, needs_names=False))
            settings = settings._replace(rates=None if is_small(model) else rows.means())
        with self._engine() as engine:
            result = self._log_partition(model, settings, engine)
        return result._replace(value=result.value - self._energy_at_zero())

    def log_likelihood(self, X: Any) -> Array:
        """Return each row's log-probability, normalised by `log_partition`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Binary rows coded as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats. Every row shares any error in log Z.
        """
        model = self._ready(np.float64)
        rows = self._decode(self._table(X, model.width, needs_names=False), only_bits=True)
        with self._engine() as engine:
            result = self._log_partition(model, Annealing(), engine)
            log_p = -engine.energies(model, rows) - result.value
        feedback.check_total_probability(log_p, result)
        return log_p

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw from the model.

        The draws are exact and independent where `log_partition` is exact. Otherwise they come from
        chains that were cooled from independent bits, so that distant modes get their shares.

        Parameters
        ----------
        n_samples : int, default=1
            How many rows to draw.
        random_state : int, RandomState or Generator, optional
            A seed. The default is the estimator's own stream, which is new at each call.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In the data's two values: 0 and 1 for an RBM, or with ``binarize``.
        """
        whole(1).check("n_samples", n_samples)
        require_result((n_samples, self._ready().width), cell_bytes=16)
        rng = self._generator() if random_state is None else generator(random_state)
        with self._engine() as engine:
            bits = self._sampler(engine, rng)(int(n_samples))
        return in_levels(bits, self._levels())

    def impute(self, X: Any, how: str = "mode") -> Any:
        """Fill the missing values from their distribution given the rest of their rows.

        It is exact for a row that lacks at most 12 values, and uses clamped chains for more.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows coded as in `fit`, with NaN, None or blank text where a value is missing.
        how : {"mode", "mean", "sample"}, default="mode"
            The row's likeliest completion, each value's expectation, or a new draw at each call.

        Returns
        -------
        {ndarray, sparse matrix, DataFrame} of shape (n_samples, n_features)
            A copy of ``X`` in which only the missing values differ.
        """
        one_of("mode", "mean", "sample").check("how", how)
        refuse_dask(X, "impute")
        exact, levels = self._ready(np.float64), self._levels()
        table = self._table(X, exact.width, needs_names=False)
        missing = find_missing(table)
        write = between_levels(levels) if how == "mean" else partial(in_levels, levels=levels)
        rows = self._decode(fill_table(table, missing, write(missing.data)))  # on, for now
        if missing.nnz and self.binarize is not None and not 0 <= self.binarize < 1:
            feedback.warn(
                f"impute writes 0 for off and 1 for on, which binarize={self.binarize} would not "
                "read back. Apply the threshold to X first, and set binarize=None."
            )
        rng = self._generator() if how == "sample" else generator(self.random_state)
        with self._engine() as engine:
            quick = self._model(engine.device, np.float32)
            rates = partial(self._base_rates, quick, engine, rng)
            values = Imputer(exact, quick, rates, how, engine, rng).fill(rows, missing)
        return fill_like(X, table, missing, write(values))

    def _log_partition(self, model: Model, settings: Annealing, engine: Threads) -> LogPartition:
        """Return the 0/1 model's log Z."""

        def find() -> LogPartition:
            if is_small(model):
                return LogPartition(Enumeration(model, engine).log_partition(), 0.0, "exact")
            return self._anneal(self._model(engine.device, np.float32), settings, engine)

        return self._remembered(self._arrays(), settings, find)

    def _sampler(self, engine: Threads, rng: np.random.Generator) -> Callable[[int], Array]:
        """Return a function that draws so many rows of bits."""
        model = self._model(engine.device, np.float64)
        if is_small(model):
            return partial(Enumeration(model, engine).draw, rng=rng)
        model = self._model(engine.device, np.float32)
        sampler = TemperedSampler(model, self._base_rates(model, engine, rng), engine)
        return partial(sampler.draw, rng=rng)

    def _gibbs(self, X: Any, n_steps: int) -> tuple[Array, Rows]:
        """Return the chains as booleans, and the rows that they started from."""
        whole(0).check("n_steps", n_steps)
        model, rows = self._fitted(X, needs_names=False)
        key, out = new_key(self._generator()), np.empty((len(rows), rows.width), bool)

        def part(block: Array, first: int) -> Array:
            return model.gibbs(block, key, int(n_steps), first) > 0.5

        with self._engine() as engine:
            return engine.apply(part, rows, model.blocking, out), rows

    def _ready(self, dtype: DTypeLike | None = None) -> Any:
        check_is_fitted(self)
        self._check_arguments()
        return self._model(devices.named(self.device), dtype)

    def _fitted(self, X: Any, needs_names: bool = True) -> tuple[Any, Rows]:
        model = self._ready()
        return model, self._decode(self._table(X, model.width, needs_names))
