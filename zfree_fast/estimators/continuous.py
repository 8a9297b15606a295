"""What a fitted density of real rows can do."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..data.memory import require_result
from ..data.real import read_noise_std, real_rows
from ..data.rows import Rows
from ..engines.threads import Threads
from ..kernels import devices
from ..kernels.devices import Device
from ..kernels.layout import Array
from ..objectives.score_matching import hyvarinen
from .arguments import whole
from .base import Estimator, LogPartition, generator
from .density import CHAINS, Annealing, Density


class Placed(NamedTuple):
    """A float64 `Smooth` model of x - centre, and what the public energy adds to its own."""

    model: Any
    centre: Array
    constant: float = 0.0


class Denoiser(Estimator):
    """An estimator with a gradient of its log-density, and a level of noise."""

    noise_std: Any

    @abstractmethod
    def grad_log_density(self, X: Any) -> Array:
        """Return the gradient of log p at each row."""

    def denoise(self, X: Any, noise_std: ArrayLike | None = None) -> Array:
        """Return ``X + noise_std ** 2 * grad_log_density(X)``.

        If the model is of the noisy rows, as after denoising score matching with the same
        ``noise_std``, this is each clean row's posterior mean.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with independent Gaussian noise added.
        noise_std : float or array-like of shape (n_features,), optional
            The noise's standard deviation. The default is ``noise_std_``.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In the data's units.
        """
        scores = self.grad_log_density(X)
        noise_std = getattr(self, "noise_std_", self.noise_std) if noise_std is None else noise_std
        if noise_std is None:
            raise ValueError("This model has no level of noise of its own. Pass noise_std.")
        table = self._table(X, scores.shape[1], needs_names=False)
        names = table.names or getattr(self, "feature_names_in_", None)
        variances = read_noise_std(noise_std, scores.shape[1], names) ** 2
        return real_rows(table).take(slice(None)) + variances * scores


class ContinuousModel(Denoiser, Density):
    """Energies, derivatives, likelihoods and draws, in float64 and in the data's units."""

    @abstractmethod
    def _arrays(self) -> tuple[Array, ...]:
        """Return checked arrays that fix the distribution, from the public attributes."""

    @abstractmethod
    def _placed(self, device: Device) -> Placed:
        """Return the model that the public attributes describe."""

    @abstractmethod
    def _normalise(self, settings: Annealing, engine: Threads) -> LogPartition:
        """Return log Z, for the public energy."""

    @abstractmethod
    def _draw(self, n_rows: int, engine: Threads, rng: np.random.Generator) -> Array:
        """Return some draws."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def energy(self, X: Any) -> Array:
        """Return each row's -log of the unnormalised density.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers.

        Returns
        -------
        ndarray of shape (n_samples,)
            Lower is likelier.
        """
        return self._energies(X, needs_names=True)

    def grad_log_density(self, X: Any) -> Array:
        """Return the gradient of log p at each row, which does not involve Z.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In the reciprocals of the data's units.
        """
        placed, rows = self._fitted(X, needs_names=False)
        return self._each(
            lambda block, _: placed.model.derivatives(block)[0], placed, rows, rows.width
        )

    def hyvarinen_score(self, X: Any) -> Array:
        """Return each row's ``|grad log p| ** 2 / 2 + Laplacian of log p``, which needs no Z.

        Its mean compares models on one data set. It changes with the columns' units.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers.

        Returns
        -------
        ndarray of shape (n_samples,)
            Lower is better.
        """
        placed, rows = self._fitted(X)
        return self._each(lambda block, _: hyvarinen(placed.model, block), placed, rows)

    def score_samples(self, X: Any) -> Array:
        """Return each row's log-density, normalised by `log_partition`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats, for the data's own units. Every row shares any error in log Z.
        """
        return -self.energy(X) - self.log_partition().value

    def log_likelihood(self, X: Any) -> Array:
        """Return the same as `score_samples`, under the name that every model has."""
        return -self._energies(X, needs_names=False) - self.log_partition().value

    def log_partition(
        self, X: Any = None, *, n_chains: int = CHAINS, n_temperatures: int | str = "auto"
    ) -> LogPartition:
        """Return log Z, the log of the integral of ``exp(-energy)``.

        It is exact for a Gaussian, a square product of experts, and an RBM of up to 25 hidden
        units. Otherwise it is estimated by annealed importance sampling, with a warning if it
        cannot be trusted. A call with no arguments returns the latest result, until the parameters
        change.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), optional
            An RBM's annealing starts from its hidden units' rates on these rows. The default is the
            training data. A product of experts starts from the Gaussian that is closest to it.
        n_chains : int, default=256
            Independent runs of annealing.
        n_temperatures : int or "auto", default="auto"
            Steps in each run. ``"auto"`` aims at a standard error of 0.02, within a limit on work.

        Returns
        -------
        value : float
            log Z.
        stderr : float
            Its standard error, which is 0 if it is exact.
        method : {"exact", "ais"}
            How it was found.
        """
        settings = Annealing.read(n_chains, n_temperatures)
        self._ready()
        with self._engine() as engine:
            if X is not None:
                placed, rows = self._fitted(X, needs_names=False)
                settings = settings._replace(rates=self._start_rates(placed.model, rows, engine))
            find = partial(self._normalise, settings, engine)
            return self._remembered(self._arrays(), settings, find)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw from the model.

        The draws are exact and independent where `log_partition` is exact, and otherwise come from
        many Markov chains.

        Parameters
        ----------
        n_samples : int, default=1
            How many rows to draw.
        random_state : int, RandomState or Generator, optional
            A seed. The default is the estimator's own stream, which is new at each call.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In the data's units.
        """
        whole(1).check("n_samples", n_samples)
        require_result((n_samples, len(self._ready().centre)), cell_bytes=32)
        rng = self._generator() if random_state is None else generator(random_state)
        with self._engine() as engine:
            return self._draw(int(n_samples), engine, rng)

    def _start_rates(self, model: Any, rows: Rows, engine: Threads) -> Array | None:
        """Return the rates on some rows that annealing starts from, if it needs any."""
        return None

    def _energies(self, X: Any, needs_names: bool) -> Array:
        placed, rows = self._fitted(X, needs_names)
        return (
            self._each(lambda block, _: placed.model.energy(block), placed, rows) + placed.constant
        )

    def _each(
        self, function: Callable[[Array, int], Array], placed: Placed, rows: Rows, *shape: int
    ) -> Array:
        """Return a result of some shape for each row."""
        with self._engine() as engine:
            return engine.apply(
                function, rows, placed.model.blocking, np.empty((len(rows), *shape))
            )

    def _ready(self) -> Placed:
        check_is_fitted(self)
        self._check_arguments()
        return self._placed(devices.named(self.device))

    def _fitted(self, X: Any, needs_names: bool = True) -> tuple[Placed, Rows]:
        """Return the model, and the rows less its centre."""
        placed = self._ready()
        rows = real_rows(self._table(X, len(placed.centre), needs_names))
        return placed, replace(rows, decode=lambda block: block - placed.centre)
