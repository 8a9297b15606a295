"""What a fitted density of real rows can do."""

from typing import Any, ClassVar

from numpy.typing import ArrayLike

from ..base.density import Density
from ..base.gpu_input import decoded_on_host, in_place_on_gpu
from ..inputs.labels import fitted_labels
from ..inputs.real import real_rows
from ..inputs.weights import read_counts
from ..kernels.layout import Array
from ..mcmc.partition import Annealing
from ..methods.job import Job
from ..objectives.score_matching import hyvarinen
from .distribution import RealDistribution
from .fit import RealData, require_parameters
from .moments import read_noise_std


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
    scores = self.grad_log_density(X)
    noise_std = getattr(self, "noise_std_", self.noise_std) if noise_std is None else noise_std
    if noise_std is None:
        raise ValueError("This model has no level of noise of its own. Pass noise_std.")
    table = self._table(X, scores.shape[1], needs_names=False)
    names = table.names or fitted_labels(self)
    variances = read_noise_std(noise_std, scores.shape[1], names) ** 2
    return real_rows(table).take(slice(None)) + variances * scores


class Continuous(Density[RealDistribution]):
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
        with self._fitted() as density:
            table = self._table(X, density.width, needs_names=False)
            return density.each(lambda model, x: model.derivatives(x)[0], table, density.width)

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
        with self._fitted() as density:
            return density.each(hyvarinen, self._table(X, density.width))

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
        return -self.energy(X) - self.log_partition().value

    @in_place_on_gpu
    def log_likelihood(self, X: Any) -> Array:
        """Return the same as `score_samples`, under the name that every model has."""
        with self._fitted() as density:
            energies = density.energy(self._table(X, density.width, needs_names=False))
            self._check_marginals(density)
            return -energies - self._log_partition(density, Annealing()).value

    def _read(
        self, X: Any, sample_weight: Any, l2: float, parameter_bytes: int, job: Job
    ) -> RealData:
        """Return the training data, unless a fit with so many bytes a parameter is too large."""
        table = self._table(X, width=None)
        require_parameters(table, getattr(self, "n_components", None), parameter_bytes, job)
        weights = read_counts(sample_weight, table.values.shape[0], X, l2)
        data = RealData.read(table, weights, self.noise_std, singular=self._l2_spans and l2 > 0)
        self.noise_std_ = data.noise_std
        return data
