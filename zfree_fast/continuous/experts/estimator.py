"""The `ProductOfExperts` estimator."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone

from ...base.arguments import one_of, whole
from ...base.estimator import estimator
from ...base.fitted import Seed
from ...base.gpu_input import in_place_on_gpu
from ...base.hidden import hidden_rows, mixed
from ...inputs.parameters import read_arrays
from ...kernels.device import Device
from ...kernels.layout import Array
from ...messages import ArgumentError
from ...methods.job import Job
from ...methods.solve import solve
from ...methods.table import DENOISING, Part
from ...optim.full_batch import Descent
from ...saving.schema import labels, reals, saved
from ...saving.values import Record
from ..density import Continuous, FittedContinuous
from ..fit import PROJECTION_BYTES, projections_problem
from . import picard
from .distribution import ExpertsDistribution
from .model import EXPERTS, Experts, ExpertsFamily
from .start import starting_experts


@dataclass(eq=False, repr=False)
class FittedExperts(FittedContinuous[ExpertsDistribution]):
    """The unmixing matrix in the data's units, and the name of each source's density."""

    components_: Array = saved(reals("md"))
    experts_: Array = saved(labels("m"))
    location_: Array = saved(reals("d"))

    @classmethod
    def upgrade_version_1(cls, parts: Record, arguments: dict[str, Any]) -> None:
        """Give every source the expert of the argument."""
        super().upgrade_version_1(parts, arguments)
        parts["experts_"] = np.full(len(parts["components_"]), arguments.get("expert"))

    def parameters(self) -> tuple[Array, ...]:
        """Return the values that fix the distribution."""
        return self.components_, self.location_, self.experts_

    def build(self, reading: None, device: Device) -> ExpertsDistribution:
        """Check the parameters, and return their distribution."""
        weights, location = read_arrays(
            components_=(self.components_, "md"), location_=(self.location_, "d")
        )
        names = list(self.experts_)
        if len(names) != len(weights) or not EXPERTS.keys() >= set(names):
            raise ValueError(f"experts_ must name one of {tuple(EXPERTS)} for each component.")
        return ExpertsDistribution(Experts(names), weights, location, device)


@estimator
class ProductOfExperts(
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    Continuous[FittedExperts, ExpertsDistribution],
):
    """A product of densities along learned directions: ICA, if it is square.

    ``log p(x) = sum(g(components_ @ (x - location_))) - log Z``

    The objective is ``sum(sample_weight * loss) + l2 / 2 * sum(W ** 2)``. The loss and the
    components W are those of the whitened data, so no linear change of units changes the fit.

    Parameters
    ----------
    n_components : int, optional
        Experts: at least as many as features, which is the default.
    expert : {"auto", "logistic", "student", "laplace", "flat"}, default="auto"
        The density exp(g), which has variance 1. In that order, g(s) is
        ``-2 * log(cosh(pi * s / sqrt(12)))``, ``-2.5 * log(1 + s ** 2 / 2)`` for four degrees of
        freedom, ``-sqrt(2) * abs(s)``, which score matching refuses, or
        ``log(cosh(sqrt(2) * s)) - s ** 2``. ``"auto"`` is the last for each source whose tails are
        lighter than a Gaussian's, and logistic for the others. If ``method`` is ``"auto"`` or
        ``"likelihood"``, it is Student's wherever that is clearly likelier than the logistic.
    method : str, default="auto"
        The fitting principle: ``"score_matching"``, ``"denoising_score_matching"``, ``"nce"``, or
        for a square model ``"likelihood"``. ``"auto"`` is the last if it can be, and otherwise
        NCE with the square model as its noise.
    l2 : float, default=0.0
        The ridge penalty. With one, the columns may be collinear, or outnumber the rows.
    noise_std : float or array-like of shape (n_features,), optional
        The noise of denoising score matching and of `denoise`, in the data's units. The default is
        0.05 of each column's standard deviation.
    n_negatives : int, default=10
        NCE's draws of noise for each row.
    noise : object, optional
        NCE's noise: a fitted model, or anything with ``sample(n_samples)`` and a normalised
        ``log_likelihood(X)``. If ``sample`` takes ``random_state``, it is given a seed. The default
        is the Gaussian with the data's mean and covariance.
    solver : {"auto", "lbfgs", "minibatch"}, default="auto"
        ``"auto"`` is L-BFGS for a method with a loss while rows x features x components is at most
        2 ** 30, about a billion. Noisy copies and NCE's draws count as rows.
    max_iter : int, default=1000
        The most L-BFGS iterations.
    tol : float, default=1e-4
        L-BFGS stops when no derivative of the objective per row exceeds this, for whitened data.
        Below 1e-5, the arithmetic is float64.
    n_iter : int or "auto", default="auto"
        Epochs of mini-batches. ``"auto"`` is enough for 3,000 steps, and at least 5.
    batch_size : int, default=256
        Rows in a mini-batch.
    learning_rate : float or "auto", default="auto"
        About how far a parameter moves in the first steps (RMSprop). It falls in a line to zero.
        ``"auto"`` is 0.05 over the square root of the number of features.
    device : {"cpu", "cuda"}, default="cpu"
        Where to fit and to score. The attributes are NumPy arrays either way.
    n_threads : int, optional
        The most threads, BLAS's too. The default is the cores that this process may use.
    random_state : int, RandomState or Generator, optional
        Seeds the first weights, noise, mini-batches and draws.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The unmixing matrix, in the data's units. The order and signs of its rows are arbitrary.
    experts_ : ndarray of shape (n_components,)
        The name of each one's density.
    location_ : ndarray of shape (n_features,)
        The data's mean, which is also the mode.
    noise_std_ : ndarray of shape (n_features,)
        ``noise_std``, or its default.
    nce_log_partition_ : float
        The log Z that NCE learned, after that method only.
    loss_curve_ : list of float
        The objective per row after each L-BFGS iteration, for whitened data. After each epoch
        of mini-batches, the score-matching loss or the likelihood's, on a fixed sample of rows.
    n_iter_ : int
        The iterations or epochs run.
    method_, solver_ : str
        The method and the solver that ran.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if all were strings.

    Examples
    --------
    >>> import numpy as np
    >>> from zfree_fast import ProductOfExperts
    >>> sources = np.random.default_rng(0).laplace(size=(5000, 2))
    >>> found = ProductOfExperts(random_state=0).fit_transform(sources @ [[2, 1], [1, 3]])
    >>> abs(np.corrcoef(sources.T, found.T)[:2, 2:]).max(axis=1).round(2)
    array([1., 1.])
    """

    n_components: int | None = None
    _: KW_ONLY
    expert: str = "auto"
    method: str = "auto"
    l2: float = 0.0
    noise_std: ArrayLike | None = None
    n_negatives: int = 10
    noise: Any = None
    solver: str = "auto"
    max_iter: int = 1000
    tol: float = 1e-4
    n_iter: int | str = "auto"
    batch_size: int = 256
    learning_rate: float | str = "auto"
    device: str = "cpu"
    n_threads: int | None = None
    random_state: Seed = None
    verbose: int = 0

    _fitted_type = FittedExperts
    _parts = Part.GRADIENT | Part.SCORES | Part.NORMALISER
    _has_auto = True
    _rules: ClassVar = {
        "expert": one_of("auto", *EXPERTS),
        "n_components": whole(1).or_else(None),
    }

    @in_place_on_gpu
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit from random directions.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers, in any units.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts.
        """
        with self._fitting() as (fitted, engine):
            job, device = self._job(fitted, engine), engine.device
            data = self._read(fitted, X, sample_weight, self.l2, PROJECTION_BYTES, job)
            count = int(self.n_components or data.rows.width)
            job = self._suited(job, count, width := data.rows.width)
            if job.auto and job.method == "nce":
                square = clone(self).set_params(n_components=None, noise=None, verbose=0)
                job = replace(job, noise=square.fit(X, sample_weight=sample_weight))
            data = data.whitened(with_noise=job.method == DENOISING)
            start, names = starting_experts(data, count, self.expert, job)
            family = ExpertsFamily(names, width, device)
            descent = Descent(family, device.put(start.ravel()), data.penalty(self.l2))
            problem = projections_problem(data, descent, count)
            if picard.suits(data.rows, job):
                lbfgs = partial(picard.by_picard, data.inner, names, descent)
                problem = problem._replace(solvers={**problem.solvers, "lbfgs": lbfgs})
            fit = solve(problem, job)
            fitted.components_ = data.frame.slopes(device.get(fit.parameters).reshape(count, width))
            fitted.location_, fitted.experts_ = data.frame.location, np.array(names)
            if fit.log_partition is not None:
                fit = data.in_own_units(fit, family, fitted.build(None, device), engine)
            fitted.record(fit)
        return self

    @in_place_on_gpu
    def transform(self, X: Any) -> Array:
        """Return the sources, ``(X - location_) @ components_.T``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            What each expert sees.
        """
        fitted, density = self._current()
        table, count = self._table(fitted, X, density.width), density.model.n_projections
        with self._engine() as engine:
            gains = engine.device.put(density.experts.inverse_scales)
            return density.each(lambda m, x: m.fields(x)[:, :count] / gains, table, engine, count)

    @in_place_on_gpu
    def inverse_transform(self, H: Any) -> Array:
        """Mix some sources, which undoes `transform`. Zero a source first to remove it from rows.

        Parameters
        ----------
        H : array-like of shape (n_samples, n_components)
            The sources.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            With more experts than features, the rows whose sources are nearest, by least squares.
        """
        density = self._current()[1]
        rows = hidden_rows(self, H, density.model.n_projections)
        with self._engine() as engine:
            return mixed(rows, density.mixing, density.centre, engine)

    @in_place_on_gpu
    def hyvarinen_score(self, X: Any) -> Array:
        """Return each row's ``|grad log p| ** 2 / 2 + Laplacian of log p``. Lower is better.

        Its mean compares models on one data set. It changes with the columns' units, and Laplace
        experts have none.
        """
        _require_smooth(self._current_fit().experts_, "Compare such models by score.")
        return super().hyvarinen_score(X)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _suited(self, job: Job, count: int, width: int) -> Job:
        """Return the job with the method that suits so many experts, or raise if none does."""
        if count < width:
            raise ArgumentError(
                f"n_components={count} experts cannot be normalised in {width} dimensions, "
                f"since the density would be flat along {width - count}. Use at least "
                f"{width}, or reduce the table with PCA."
            )
        if count > width and job.method == "likelihood":
            raise ArgumentError(
                f"method='likelihood' needs as many experts as features, {width}. Use another "
                f"method for n_components={count}."
            )
        if job.auto:
            return replace(job, method="likelihood" if count == width else "nce")
        if job.method == "score_matching":
            _require_smooth([self.expert], f"Use method='nce' or {DENOISING!r}, or another expert.")
        return job


def _require_smooth(experts: Iterable[str], remedy: str) -> None:
    if "laplace" in experts:
        raise ArgumentError(
            "Score matching needs a second derivative, which expert='laplace' lacks at its kink. "
            f"{remedy}"
        )
