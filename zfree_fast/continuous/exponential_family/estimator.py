"""The `ExponentialFamily` estimator."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from ...base.arguments import Rule
from ...base.estimator import Estimator, estimator
from ...base.fitted import Seed
from ...base.gpu_input import decoded_on_host
from ...inputs.parameters import read_arrays
from ...inputs.real import counted, real_rows
from ...inputs.tables import Table
from ...inputs.weights import read_counts, read_weights
from ...kernels.device import CPU
from ...kernels.layout import Array
from ...kernels.maths.philox import new_key
from ...methods.job import Fit, Job
from ...methods.solve import solve
from ...methods.table import Part
from ...runtime.rows import Rows
from ...saving.schema import COUNT, ROUNDING, reals, record, saved
from ...saving.values import Record
from ..density import Denoiser, denoise
from ..fit import noise_levels
from ..moments import Frame, Moments
from .domain import Domain, given_domain, nce_domain, read_support, score_domain
from .edges import Edges
from .fit import LinearFit, linear_energies, widened
from .score_matching import LinearScores
from .statistics import Function, Statistics
from .support import Support
from .tails import Tails

_FUNCTION = Rule(callable, "a function of X")
_PAIR = Rule(
    lambda value: (isinstance(value, tuple | list) or np.ndim(value) > 0) and len(value) == 2,
    "a pair (low, high)",
)
_GAUSSIAN = record(
    Frame, location=reals("d"), scales=reals("d", 0), spreads=reals("d", 0), axes=reals("dd")
)
_SUPPORT = record(
    Support,
    low=reals("d"),
    high=reals("d"),
    steps=reals("d", -ROUNDING),
    normals=reals("fd"),
    offsets=reals("f"),
)
_EDGES = record(Edges, normals=reals("ed"), offsets=reals("e"))


@dataclass(eq=False, repr=False)
class FittedFamily(Denoiser):
    """The coefficients, and the `Domain` and the noise with which `score` repeats the loss."""

    coef_: Array = saved(reals("m"))
    noise_seed: int = saved(COUNT)
    gaussian_noise: Frame | None = saved(_GAUSSIAN, nullable=True)
    support: Support | None = saved(_SUPPORT, nullable=True)
    edges: Edges | None = saved(_EDGES, nullable=True)

    @classmethod
    def upgrade_version_1(cls, parts: Record, arguments: dict[str, Any]) -> None:
        """Supply no support and no edges, since a family was fitted on all of space."""
        super().upgrade_version_1(parts, arguments)
        parts["support"] = parts["edges"] = None

    def linear(self, functions: Statistics, rows: Rows) -> LinearFit:
        """Return some rows, with what it takes to fit or to score them."""
        domain = Domain(self.gaussian_noise, self.support, self.edges)
        return LinearFit(functions, rows, self.noise_seed, domain, self.noise_std_)


@estimator
class ExponentialFamily(Estimator[FittedFamily]):
    """Your own unnormalised model, ``log p(x) = coef_ @ statistics(x) - log Z``.

    The objective is ``sum(sample_weight * loss) + l2 / 2 * sum((s * coef_) ** 2)``, where s holds
    the statistics' standard deviations in the data. There are no draws and no normalised
    likelihoods, except through ``nce_log_partition_``.

    Parameters
    ----------
    statistics : callable
        From an array of rows to shape (n_samples, n_statistics). NaN or infinity marks a row as
        outside the support. The rows are float64, unless ``noise`` is given and they are integers,
        booleans (both passed as int64) or text.
    support : (low, high), optional
        The ends of the region where the density is not zero: numbers, or arrays with one for each
        feature, which may be infinite. The default is the data's range. If that fit is no density
        beyond the range, `fit` tries all of space, and warns if the rows leave the choice in doubt.
        Either way, a column of whole numbers keeps to them.
    method : str, default="nce"
        The fitting principle: that, ``"score_matching"`` or ``"denoising_score_matching"``. The
        last two are one linear solve, and need a density that is smooth within its support.
    jacobian : callable, optional
        From rows to the statistics' first derivatives, of shape (n_samples, n_statistics,
        n_features). Both kinds of score matching need it, and so does `grad_log_density`.
    laplacian : callable, optional
        From rows to each statistic's sum of unmixed second derivatives, of shape (n_samples,
        n_statistics). Plain score matching needs it. `fit` spot-checks both numerically.
    l2 : float, default=0.0
        The ridge penalty.
    noise_std : float or array-like of shape (n_features,), optional
        The noise of denoising score matching and of `denoise`, in the data's units. The default is
        0.05 of each column's standard deviation.
    n_negatives : int, default=10
        NCE's draws of noise for each row.
    noise : object, optional
        NCE's noise: a fitted model, or anything with ``sample(n_samples)`` and a normalised
        ``log_likelihood(X)``. If ``sample`` takes ``random_state``, it is given a seed. The default
        has about the data's mean and covariance, and keeps to their range.
    max_iter : int, default=1000
        The most L-BFGS iterations.
    tol : float, default=1e-4
        L-BFGS stops when no derivative of the objective per row exceeds this, for whitened
        statistics. Below 1e-5, the arithmetic is float64.
    device : {"cpu", "cuda"}, default="cpu"
        Where NCE's solver runs. The functions are called on the host: from one thread, or by
        Dask's workers.
    n_threads : int, optional
        The most threads, BLAS's too. The default is the cores that this process may use.
    random_state : int, RandomState or Generator, optional
        Seeds the noise.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_statistics,)
        The natural parameters.
    noise_std_ : ndarray of shape (n_features,)
        ``noise_std``, or its default.
    nce_log_partition_ : float
        The log Z that NCE learned, after that method only. It covers the fitted region, and is a
        sum over the values of a column that has only whole ones, or a few evenly spaced.
    loss_curve_ : list of float
        The objective per row after each iteration.
    n_iter_ : int
        L-BFGS's iterations, or 1 for a linear solve.
    solver_ : str
        ``"lbfgs"`` for NCE, and otherwise ``"direct"``.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if all were strings.

    Examples
    --------
    >>> import numpy as np
    >>> from zfree_fast import ExponentialFamily
    >>> X = np.random.default_rng(0).gamma(3, size=(50_000, 1))  # x ** 2 * exp(-x)
    >>> model = ExponentialFamily(lambda X: np.hstack([np.log(X), X]), random_state=0).fit(X)
    >>> model.coef_.round(1)
    array([ 2., -1.])
    """

    statistics: Function
    _: KW_ONLY
    support: tuple[ArrayLike, ArrayLike] | None = None
    method: str = "nce"
    jacobian: Function | None = None
    laplacian: Function | None = None
    l2: float = 0.0
    noise_std: ArrayLike | None = None
    n_negatives: int = 10
    noise: Any = None
    max_iter: int = 1000
    tol: float = 1e-4
    device: str = "cpu"
    n_threads: int | None = None
    random_state: Seed = None
    verbose: int = 0

    denoise = denoise
    _fitted_type = FittedFamily
    _parts = Part.GRADIENT | Part.SCORES
    _rules: ClassVar = {
        "jacobian": _FUNCTION.or_else(None),
        "laplacian": _FUNCTION.or_else(None),
        "statistics": _FUNCTION,
        "support": _PAIR.or_else(None),
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @decoded_on_host
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the coefficients.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers, or any values if ``noise`` is given.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts.
        """
        with self._fitting() as (fitted, engine):
            job, table = self._job(fitted, engine), self._training_table(fitted, X)
            weights = read_counts(sample_weight, table.values.shape[0], X, self.l2)
            rows, functions = self._rows(table, weights), self._functions(fitted)
            fitted.noise_seed = new_key(job.stream())
            find_domain = self._domain_finder(fitted, table, weights, functions)
            box = Support.box(rows) if table.is_numeric else None

            def attempt(stated: Support | None) -> tuple[Domain, Fit[Array]]:
                domain = find_domain(box, job, stated) if box else Domain()
                linear = LinearFit(functions, rows, fitted.noise_seed, domain, fitted.noise_std_)
                return domain, solve(linear.problem(self.l2, table.names), job)

            if box is None:
                if self.support is not None:
                    raise ValueError("support is for numbers, but X holds other values.")
                domain, fit = attempt(None)
            elif self.support is None:
                domain, fit = Tails(functions, rows, box).fit_by_guess(attempt)
            else:
                ends = read_support(self.support, box, table)
                domain, fit = Tails(functions, rows, box).fit_as_stated(attempt, ends)
            fitted.gaussian_noise, fitted.support, fitted.edges = domain
            fitted.coef_ = fit.parameters
            fitted.record(fit)
        return self

    @decoded_on_host
    def energy(self, X: Any) -> Array:
        """Return each row's ``-statistics(X) @ coef_``, which is infinite outside the support."""
        _, table, functions, coef = self._read(X)
        with self._engine(CPU):
            return self._rows(table).gather(partial(linear_energies, functions, coef))

    @decoded_on_host
    def grad_log_density(self, X: Any) -> Array:
        """Return the gradient of log p at each row, of shape (n_samples, n_features)."""
        return self._gradients(X)[2]

    @decoded_on_host
    def hyvarinen_score(self, X: Any) -> Array:
        """Return each row's ``|grad log p| ** 2 / 2 + Laplacian of log p``. Lower is better."""
        _, table, functions, coef = self._read(X)
        with self._engine(CPU):
            return LinearScores(functions).losses(coef, self._rows(table))

    @decoded_on_host
    def score(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the method's mean loss on some rows, negated, so that higher is better.

        Any noise is the same at each call. Denoising's loss is without its constant term.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Held-out rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts.
        """
        fitted, table, functions, coef = self._read(X)
        weights = read_weights(sample_weight, table.values.shape[0], X)
        with self._engine(CPU):
            linear = fitted.linear(functions, self._rows(table, weights))
            if (log_z := fitted.nce_log_partition_) is not None:
                return -linear.nce_loss(coef, log_z, self.noise, int(self.n_negatives))
            return -linear.score_loss(coef, self.method)

    @property
    def _takes_any_values(self) -> bool:
        return self.method == "nce" and self.noise is not None

    def _functions(self, fitted: FittedFamily, count: int | None = None) -> Statistics:
        named = {name: getattr(self, name) for name in ("statistics", "jacobian", "laplacian")}
        return Statistics(named, fitted.n_features_in_, count)

    def _rows(self, table: Table, sample_weight: ArrayLike | None = None) -> Rows:
        kind = table.values.dtype.kind
        if not self._takes_any_values or kind == "f":
            return real_rows(table, sample_weight)
        return counted(table.values, sample_weight, widened)

    def _read(
        self, X: Any, needs_names: bool = True
    ) -> tuple[FittedFamily, Table, Statistics, Array]:
        """Return the fitted model, ``X`` as a table, the functions and the checked coefficients."""
        fitted = self._current_fit()
        (coef,) = read_arrays(coef_=(fitted.coef_, "k"))
        table = self._table(fitted, X, fitted.n_features_in_, needs_names)
        return fitted, table, self._functions(fitted, len(coef)), coef

    def _gradients(self, X: Any) -> tuple[FittedFamily, Table, Array]:
        """Return the fitted model, ``X`` as a table, and the gradient of log p at its rows."""
        fitted, table, functions, coef = self._read(X, needs_names=False)
        gradients = partial(functions.each, lambda x: coef @ functions.finite("jacobian", x))
        with self._engine(CPU):
            return fitted, table, self._rows(table).gather(gradients)

    def _domain_finder(
        self, fitted: FittedFamily, table: Table, weights: Array | None, functions: Statistics
    ) -> Callable[[Support, Job, Support | None], Domain]:
        """Check the rows and any derivatives, set ``noise_std_``, and say how to find a domain."""
        if not self._takes_any_values or self.jacobian is not None:
            moments = Moments(rows := real_rows(table, weights))
            moments.check(table)
            fitted.noise_std_ = noise_std = noise_levels(self.noise_std, moments, table.names)
            if self.jacobian is not None:
                functions.spot_check(rows, moments.scales)
        if self._takes_any_values:
            return partial(given_domain, table, self._rows(table, weights))
        if self.method == "nce":
            return partial(nce_domain, rows, moments)
        return partial(score_domain, table, rows, moments, noise_std)
