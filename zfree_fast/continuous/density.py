"""What a fitted density of real rows can do."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from numpy.typing import ArrayLike

from ..base.density import Density
from ..base.fitted import FittedDensity, Solved
from ..base.gpu_input import decoded_on_host, in_place_on_gpu
from ..inputs.real import real_rows
from ..inputs.tables import Table
from ..inputs.weights import read_counts
from ..kernels.layout import Array
from ..mcmc.partition import Annealing
from ..methods.job import Job
from ..objectives.score_matching import hyvarinen
from ..saving.schema import reals, saved
from .distribution import RealDistribution
from .fit import RealData, require_parameters
from .moments import read_noise_std

D = TypeVar("D", bound=RealDistribution)


@dataclass(eq=False, repr=False)
class Denoiser(Solved):
    """A fitted model of real rows, which has a level of noise."""

    noise_std_: Array | None = saved(reals("d", 0), optional=True)


@dataclass(eq=False, repr=False)
class FittedContinuous(FittedDensity[D], Denoiser):
    """A fitted density of real rows."""


F = TypeVar("F", bound=FittedContinuous[Any])


@decoded_on_host
def denoise(self: Any, X: Any, noise_std: ArrayLike | None = None) -> Array:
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
    fitted, table, scores = self._gradients(X)
    if noise_std is None:
        noise_std = self.noise_std if fitted.noise_std_ is None else fitted.noise_std_
    if noise_std is None:
        raise ValueError("This model has no level of noise of its own. Pass noise_std.")
    names = table.names or fitted.labels
    variances = read_noise_std(noise_std, scores.shape[1], names) ** 2
    return real_rows(table).take(slice(None)) + variances * scores


class Continuous(Density[F, D]):
    """The calls that only real rows have. They work in float64, and in the data's units."""

    noise_std: Any
    denoise = denoise
    _l2_spans: ClassVar[bool] = True  # whether the penalty gives collinear columns a density

    @in_place_on_gpu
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
        return self._gradients(X)[2]

    @in_place_on_gpu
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
        fitted, density = self._current()
        table = self._table(fitted, X, density.width)
        with self._engine() as engine:
            return density.each(hyvarinen, table, engine)

    @in_place_on_gpu
    def score_samples(self, X: Any) -> Array:
        """Return each row's log-density, normalised by `log_partition`.

        A `GaussianMRF` takes rows with missing values, and gives the density of the observed ones.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats, for the data's own units. Every row shares any error in log Z.
        """
        fitted, density = self._current()
        table = self._table(fitted, X, density.width)
        with self._engine() as engine:
            energies = density.energy(table, engine)
            return -energies - self._log_partition(fitted, density, Annealing(), engine).value

    @in_place_on_gpu
    def log_likelihood(self, X: Any) -> Array:
        """Return the same as `score_samples`, under the name that every model has."""
        fitted, density = self._current()
        table = self._table(fitted, X, density.width, needs_names=False)
        with self._engine() as engine:
            energies = density.energy(table, engine)
            self._check_marginals(fitted, density, engine)
            return -energies - self._log_partition(fitted, density, Annealing(), engine).value

    def _gradients(self, X: Any) -> tuple[F, Table, Array]:
        """Return the fitted model, ``X`` as a table, and the gradient of log p at its rows."""
        fitted, density = self._current()
        table = self._table(fitted, X, density.width, needs_names=False)
        with self._engine() as engine:
            scores = density.each(lambda m, x: m.derivatives(x)[0], table, engine, density.width)
        return fitted, table, scores

    def _read(
        self, fitted: F, X: Any, sample_weight: Any, l2: float, parameter_bytes: int, job: Job
    ) -> RealData:
        """Return the training data, unless a fit with so many bytes a parameter is too large."""
        table = self._training_table(fitted, X)
        require_parameters(table, getattr(self, "n_components", None), parameter_bytes, job)
        weights = read_counts(sample_weight, table.values.shape[0], X, l2)
        data = RealData.read(table, weights, self.noise_std, singular=self._l2_spans and l2 > 0)
        fitted.noise_std_ = data.noise_std
        return data
