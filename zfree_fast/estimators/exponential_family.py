"""The `ExponentialFamily` estimator."""

import math
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..data.memory import require_memory
from ..data.real import ROUNDING, Frame, Moments, counted, read_arrays, real_rows
from ..data.rows import Rows
from ..data.statistics import Function, Statistics
from ..data.tables import Table
from ..engines.threads import Threads
from ..kernels.devices import CPU, Device
from ..kernels.layout import Array
from ..models.linear import LinearFamily
from ..objectives.linear_scores import LinearScores
from ..objectives.nce import HUGE, Contrast, Side, count_draws, log_q_of
from ..objectives.score_matching import copied
from ..solvers.full_batch import Penalty
from ..solvers.minibatch import new_key
from . import feedback
from .arguments import Rule
from .continuous import Denoiser
from .continuous_fit import DENOISING, RULES, measure
from .continuous_noise import GivenNoise, MatchedGaussian, Source
from .methods import FEWEST_DRAWS, ManyMethods

_FUNCTION = Rule(callable, "a function of X")


class ExponentialFamily(Denoiser, ManyMethods):
    """Your own unnormalised model, ``log p(x) = coef_ @ statistics(x) - log Z``.

    The objective is ``sum(sample_weight * loss) + l2 / 2 * sum((s * coef_) ** 2)``, where s holds
    the statistics' standard deviations in the data. The support is unknown, so there are no draws
    and no normalised likelihoods, except through ``nce_log_partition_``.

    Parameters
    ----------
    statistics : callable
        From an array of rows to shape (n_samples, n_statistics). NaN or infinity marks a draw of
        noise as outside the support. The rows are float64, unless ``noise`` is given and they are
        integers, booleans (both passed as int64) or text.
    method : str, default="nce"
        The fitting principle: that, ``"score_matching"`` or ``"denoising_score_matching"``. The
        last two are one linear solve, and need a density that is smooth on all of space.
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
        is the Gaussian with the data's mean and covariance, which does not suit discrete data.
    max_iter : int, default=1000
        The most L-BFGS iterations.
    tol : float, default=1e-4
        L-BFGS stops when no derivative of the objective per row exceeds this, for whitened
        statistics. Below 1e-5, the arithmetic is float64.
    device : {"cpu", "cuda"}, default="cpu"
        Where NCE's solver runs. The functions are called on the host: from one thread, or by
        Dask's workers.
    n_threads : int, optional
        The default is the available cores, capped by ``OMP_NUM_THREADS``. It changes no result.
    random_state : int or RandomState, optional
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
        The log Z that NCE learned, after that method only.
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

    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "jacobian": _FUNCTION.or_else(None),
        "laplacian": _FUNCTION.or_else(None),
        "statistics": _FUNCTION,
    }
    _steadiest = "score_matching"
    _gaussian: Frame | None  # NCE's default noise

    def __init__(
        self,
        statistics: Function,
        *,
        method: str = "nce",
        jacobian: Function | None = None,
        laplacian: Function | None = None,
        l2: float = 0.0,
        noise_std: ArrayLike | None = None,
        n_negatives: int = 10,
        noise: Any = None,
        max_iter: int = 1000,
        tol: float = 1e-4,
        device: str = "cpu",
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.statistics = statistics
        self.method = method
        self.jacobian = jacobian
        self.laplacian = laplacian
        self.l2 = l2
        self.noise_std = noise_std
        self.n_negatives = n_negatives
        self.noise = noise
        self.max_iter = max_iter
        self.tol = tol
        self.device = device
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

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
        with self._fitting(afresh=True) as engine:
            table = self._table(X, width=None)
            rows, functions = self._rows(table, sample_weight), self._functions()
            self._key, self._gaussian = new_key(self._generator()), None
            self.__dict__.pop("noise_std_", None)
            if not self._takes_any_values or self.jacobian is not None:
                self._measure(table, functions, real_rows(table, sample_weight))
            moments = Moments(functions.of(rows))
            if self.method == "nce":
                self._fit_nce(functions, rows, moments, table.names, engine)
            else:
                self._match_scores(functions, rows, moments.scales)
        return self

    def energy(self, X: Any) -> Array:
        """Return each row's ``-statistics(X) @ coef_``, which is infinite outside the support."""
        functions, coef, rows = self._fitted(X)
        return rows.gather(partial(_energies, functions, coef))

    def grad_log_density(self, X: Any) -> Array:
        """Return the gradient of log p at each row, of shape (n_samples, n_features)."""
        functions, coef, rows = self._fitted(X, needs_names=False)
        return rows.gather(
            partial(functions.each, lambda x: coef @ functions.finite("jacobian", x))
        )

    def hyvarinen_score(self, X: Any) -> Array:
        """Return each row's ``|grad log p| ** 2 / 2 + Laplacian of log p``. Lower is better."""
        functions, coef, rows = self._fitted(X)
        return LinearScores(functions).losses(coef, rows)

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
        functions, coef, rows = self._fitted(X, sample_weight)
        if hasattr(self, "nce_log_partition_"):
            source, draws = self._noise_for(rows, None)
            constant = self.nce_log_partition_ + math.log(self.n_negatives)

            def log_odds(own: Rows) -> Array:
                return (
                    -_energies(functions, coef, own) - log_q_of(source.log_q, own, CPU) - constant
                )

            data, noise = rows.gather(log_odds), draws.gather(log_odds)
            loss = np.average(np.logaddexp(0, -data), weights=rows.weights)
            return -float(loss + self.n_negatives * np.logaddexp(0, noise).mean())
        objective, rows = self._scores(functions, rows)
        return -float(np.average(objective.losses(coef, rows), weights=rows.weights))

    @property
    def _takes_any_values(self) -> bool:
        return self.method == "nce" and self.noise is not None

    def _functions(self, count: int | None = None) -> Statistics:
        named = {name: getattr(self, name) for name in ("statistics", "jacobian", "laplacian")}
        return Statistics(named, self.n_features_in_, count)

    def _rows(self, table: Table, sample_weight: ArrayLike | None) -> Rows:
        kind = table.values.dtype.kind
        if not self._takes_any_values or kind == "f":
            return real_rows(table, sample_weight)
        return counted(table.values, sample_weight, _widened)

    def _fitted(
        self, X: Any, weights: ArrayLike | None = None, needs_names: bool = True
    ) -> tuple[Statistics, Array, Rows]:
        check_is_fitted(self)
        self._check_arguments()
        (coef,) = read_arrays(coef_=(self.coef_, "k"))
        table = self._table(X, self.n_features_in_, needs_names)
        return self._functions(len(coef)), coef, self._rows(table, weights)

    def _measure(self, table: Table, functions: Statistics, rows: Rows) -> None:
        """Check continuous rows and any derivatives, and set the default noises."""
        moments, self.noise_std_ = measure(table, rows, self.noise_std)
        if self.jacobian is not None:
            functions.spot_check(rows, moments.scales)
        if self.method == "nce" and self.noise is None:
            self._gaussian = moments.whitened()

    def _noise_for(self, rows: Rows, names: list[Any] | None) -> tuple[Source, Rows]:
        rng = np.random.default_rng([self._key, len(rows)])
        source: Source
        if self._gaussian is None:
            source = GivenNoise(self.noise, rows.width).checked(rows, names, rng)
        else:
            source = MatchedGaussian(self._gaussian)
        draws = source.draws(max(count_draws(rows, int(self.n_negatives)), FEWEST_DRAWS), rng)
        return source, Rows(rows.beside(draws.table), decode=_widened)

    def _fit_nce(
        self, functions: Statistics, rows: Rows, moments: Moments, names: Any, engine: Threads
    ) -> None:
        (source, draws), frame = self._noise_for(rows, names), _whitened(moments)
        if not rows.is_remote:
            size = 8 * (len(rows) + len(draws)) * (len(moments.mean) + 2)
            advice = "Lower n_negatives, pass fewer rows, or use a Dask cluster."
            require_memory(size, "Keeping the statistics of the rows and the noise", advice)
        device = engine.device
        data = Side(*_regressors(functions, frame, source, rows, device), -1.0, 1.0)
        noise = Side(*_regressors(functions, frame, source, draws, device), 1.0, self.n_negatives)
        if noise.rows.reduce(lambda _, log_q: float(log_q.min()), noise.log_q, combine=min) == HUGE:
            raise ValueError("No draw of the noise has finite statistics. Pass a closer noise=.")
        penalty = Penalty(self.l2 / rows.total_weight)
        family = LinearFamily(frame.spreads, penalty.l2, device)
        origin = device.xp.zeros(len(frame.spreads))
        objective = Contrast(int(self.n_negatives), origin)
        point = self._contrast(objective, family, origin, (data, noise), penalty, engine)
        self.coef_ = frame.slopes(device.get(point * family.steps))
        self.nce_log_partition_ += float(self.coef_ @ frame.location)

    def _scores(self, functions: Statistics, rows: Rows) -> tuple[LinearScores, Rows]:
        if self.method == DENOISING:
            return LinearScores(functions, self.noise_std_, self._key), copied(rows)
        return LinearScores(functions), rows

    def _match_scores(self, functions: Statistics, rows: Rows, scales: Array) -> None:
        objective, matched = self._scores(functions, rows)
        gram, linear = objective.quadratic(matched)
        gram += np.diag(self.l2 / rows.total_weight * scales**2)
        lengths = np.where(gram.diagonal() > 0, np.sqrt(gram.diagonal()), np.inf)
        spreads, axes = _kept(*np.linalg.eigh(gram / lengths / lengths[:, None]))
        self.coef_ = -axes / spreads**2 @ (linear / lengths @ axes) / lengths
        self._record("direct", [float(linear @ self.coef_) / 2])


def _widened(block: Array) -> Array:
    """Return numbers in a dtype that a user's arithmetic will not overflow."""
    wide = {"b": np.int64, "i": np.int64, "u": np.int64, "f": np.float64}
    return block.astype(wide.get(block.dtype.kind, block.dtype), copy=False)


def _energies(functions: Statistics, coef: Array, rows: Rows) -> Array:
    def part(block: Array) -> Array:
        values = functions.call("statistics", block)
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(values).all(axis=1), -(values @ coef), np.inf)

    return functions.each(part, rows)


def _regressors(
    functions: Statistics, frame: Frame, source: Source, rows: Rows, device: Device
) -> tuple[Rows, Any]:
    """Return whitened statistics and log q. Outside the support, a row is noise beyond doubt."""

    def part(block: Array) -> Array:
        values = functions.call("statistics", block)
        inside = np.isfinite(values).all(axis=1, keepdims=True)
        whitened = frame.inward(np.where(inside, values, frame.location))
        log_q = log_q_of(source.log_q, Rows(block), CPU)
        return np.column_stack([whitened, np.where(inside, log_q[:, None], HUGE)])

    both = Rows(rows.map(partial(functions.each, part)))
    table = Rows(both.map(lambda own: own.table[:, :-1]), rows.weights)
    return table.kept_on(device), both.map(lambda own: device.put(own.table[:, -1]))


def _kept(variances: Array, axes: Array) -> tuple[Array, Array]:
    """Return the spreads and axes of the combinations of statistics that the data determine."""
    kept = variances > ROUNDING * variances[-1] * math.sqrt(len(variances))
    if not kept.any():
        raise ValueError("Every statistic is constant in X, so there is nothing to fit.")
    if not kept.all():
        feedback.warn(
            f"The statistics are constant or collinear in X: only {kept.sum()} combinations of the "
            f"{len(kept)} can be fitted, and the others are set to zero. Drop the redundant ones. "
            "For polynomials, centre and scale X first."
        )
    return np.sqrt(variances[kept]), axes[:, kept]


def _whitened(moments: Moments) -> Frame:
    scales = np.where(moments.constant, np.inf, moments.scales)
    return Frame(moments.mean, scales, *_kept(*moments.spectrum))
