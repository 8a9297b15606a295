"""The `GaussianMRF` estimator."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ...base import network
from ...base.arguments import NON_NEGATIVE, one_of
from ...base.estimator import estimator
from ...base.fitted import Seed
from ...base.gpu_input import decoded_on_host, in_place_on_gpu
from ...inputs.observed import name_unidentified
from ...inputs.parameters import read_arrays
from ...inputs.real import real_rows
from ...inputs.weights import read_counts
from ...ising.graphs import CompleteGraph, Graph, read_graph
from ...kernels.device import Device
from ...kernels.layout import Array
from ...messages import ArgumentError, warn
from ...methods.solve import solve
from ...methods.table import Part
from ...networks.redundancy import refuse_correlations
from ...runtime.shards import refuse_dask
from ...saving.schema import NUMBER, reals, saved
from ...saving.values import Record
from ..density import Continuous, FittedContinuous
from ..fit import require_parameters
from .distribution import INDEFINITE, GaussianDistribution, cholesky
from .fit import Terms, gaussian_problem

_SOLVE_BYTES, _NEWTON_BYTES = 56, 150  # for each parameter, at the peak


@dataclass(eq=False, repr=False)
class FittedGaussian(FittedContinuous[GaussianDistribution]):
    """log p(x) = ``-(x - location_) @ precision_ @ (x - location_) / 2`` - log Z."""

    location_: Array = saved(reals("d"))
    precision_: Array = saved(reals("dd"))
    l1_: float | None = saved(NUMBER, optional=True)

    @classmethod
    def upgrade_version_1(cls, parts: Record, arguments: dict[str, Any]) -> None:
        """Supply a penalty of zero, since there was no graphical lasso."""
        super().upgrade_version_1(parts, arguments)
        parts["l1_"] = 0.0

    def parameters(self) -> tuple[Array, Array]:
        """Return the values that fix the distribution."""
        return self.location_, self.precision_

    def build(self, reading: None, device: Device) -> GaussianDistribution:
        """Check the parameters, and return their distribution."""
        location, precision = read_arrays(
            location_=(self.location_, "d"), precision_=(self.precision_, "dd")
        )
        return GaussianDistribution(location, (precision + precision.T) / 2, device)

    def network(self) -> Array:
        """Return the partial correlations."""
        precision = self.distribution().parameters[1]
        scales = precision.diagonal() ** -0.5
        return np.where(np.eye(len(scales)), 0, 0 - precision * np.outer(scales, scales))

    def left_out(self) -> Array:
        """Return a mask of no columns, since a constant one is an error."""
        return np.zeros(len(self.location_), bool)


@estimator
class GaussianMRF(Continuous[FittedGaussian, GaussianDistribution]):
    """A Gaussian Markov random field.

    ``log p(x) = -(x - location_) @ precision_ @ (x - location_) / 2 - log Z``

    The objective is ``sum(sample_weight * loss) + l2 / 2 * sum(P ** 2) + l1 * sum(abs(P))`` over
    the pairs i < j, where the loss and the precision P are those of the standardised data. With no
    graph and no penalty, score matching gives the inverse of the covariance, and denoising adds
    ``noise_std ** 2`` to the covariance's diagonal first.

    Parameters
    ----------
    method : str, default="auto"
        The fitting principle: ``"likelihood"``, ``"score_matching"``,
        ``"denoising_score_matching"`` or ``"nce"``. ``"auto"`` is the first, or the second where
        they agree, which is with no graph and no penalty. If the rows are then no more than the
        columns, neither has an optimum, and it shrinks the correlations towards zero first.
    l2 : float, default=0.0
        The ridge penalty. With one, the columns may be collinear, or outnumber the rows.
    l1 : float or "ebic", default=0.0
        The graphical lasso's penalty, which sets partial correlations to exactly zero. ``"ebic"``
        chooses it as qgraph's EBICglasso does. It needs the likelihood, and no ``l2``.
    gamma : float, default=0.5
        EBIC's extra price for an edge. 0 gives BIC, and more gives fewer edges.
    graph : {array-like, sparse matrix} of shape (n_features, n_features), optional
        An adjacency matrix, symmetric or one triangle: the precision is zero for other pairs.
    noise_std : float or array-like of shape (n_features,), optional
        The noise of denoising score matching and of `denoise`, in the data's units. The default is
        0.05 of each column's standard deviation.
    n_negatives : int, default=10
        NCE's draws of noise for each row.
    noise : object, optional
        NCE's noise: a fitted model, or anything with ``sample(n_samples)`` and a normalised
        ``log_likelihood(X)``. If ``sample`` takes ``random_state``, it is given a seed. The default
        is the Gaussian with the data's mean and covariance.
    missing_values : list or None, default=()
        Codes such as -99 or ``"refused"`` for a missing value, as NaN, None and blank text do. A
        usual code that is not listed is an error, unless this is None.
    max_iter : int, default=1000
        The most iterations of L-BFGS, or sweeps of the graphical lasso.
    tol : float, default=1e-4
        L-BFGS stops when no derivative of the objective per row exceeds this, for scaled data.
        Below 1e-5, the arithmetic is float64.
    device : {"cpu", "cuda"}, default="cpu"
        Where to fit and to score. The attributes are NumPy arrays either way.
    n_threads : int, optional
        The most threads, BLAS's too. The default is the cores that this process may use.
    random_state : int, RandomState or Generator, optional
        Seeds NCE's noise, and draws.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    location_ : ndarray of shape (n_features,)
        The mean.
    precision_ : ndarray of shape (n_features, n_features)
        Symmetric, and positive definite. `fit` warns if a method that you chose left it otherwise.
    partial_correlations_ : ndarray of shape (n_features, n_features)
        Each pair's correlation given all the other columns, with a zero diagonal.
    l1_ : float
        The ``l1`` that was used. Over the number of rows, it is the graphical lasso's usual lambda.
    noise_std_ : ndarray of shape (n_features,)
        ``noise_std``, or its default.
    nce_log_partition_ : float
        The log Z that NCE learned, after that method only.
    loss_curve_ : list of float
        The objective per row after each iteration.
    n_iter_ : int
        The iterations, or 1 for a linear solve.
    method_ : str
        The method that ran.
    solver_ : str
        ``"glasso"`` with ``l1``, ``"newton"`` for any other likelihood, ``"lbfgs"`` for NCE, and
        otherwise ``"direct"``.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if all were strings.

    Examples
    --------
    >>> from zfree_fast import GaussianMRF
    >>> GaussianMRF().fit([[1, 1], [-1, -1], [1, 0], [-1, 0]]).precision_.round(6)
    array([[ 2., -2.],
           [-2.,  4.]])
    """

    _: KW_ONLY
    method: str = "auto"
    l2: float = 0.0
    l1: float | str = 0.0
    gamma: float = 0.5
    graph: Any = None
    noise_std: ArrayLike | None = None
    n_negatives: int = 10
    noise: Any = None
    missing_values: Any = ()
    max_iter: int = 1000
    tol: float = 1e-4
    device: str = "cpu"
    n_threads: int | None = None
    random_state: Seed = None
    verbose: int = 0

    _fitted_type = FittedGaussian
    _parts = Part.GRADIENT | Part.SCORES | Part.NORMALISER
    _has_auto = True
    _rules: ClassVar = {"gamma": NON_NEGATIVE, "l1": NON_NEGATIVE.or_else("ebic")}
    edge_list = network.edge_list
    bootstrap = network.bootstrap
    _refits = network.refits

    @in_place_on_gpu
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the location and the precision.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers, in any units. Some may be missing.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts.
        """
        with self._fitting() as (fitted, engine):
            job = self._job(fitted, engine)
            if self.l1 and (self.l2 or not (job.auto or job.method == "likelihood")):
                raise ArgumentError("l1 needs method='auto' or 'likelihood', and l2=0.")
            observed = self._observed(fitted, X)
            table, (n_rows, width) = observed.table, observed.table.values.shape
            refuse_correlations(table, observed.missing)
            penalty = np.inf if self.l1 == "ebic" else self.l2 + float(self.l1)
            weights = read_counts(sample_weight, n_rows, X, penalty)
            data = observed.counted(replace(real_rows(table), weights=weights))
            edges = None if self.graph is None else read_graph(self.graph, width, table.names)
            if len(apart := name_unidentified(table, data, edges)):
                graph = CompleteGraph(width) if edges is None else Graph(width, edges)
                edges = graph.without(apart).edges
            if job.auto and (penalty or edges is not None):
                job = replace(job, method="likelihood")
            if job.method == "likelihood":
                require_parameters(table, None, _NEWTON_BYTES, job)
            terms = Terms(edges, self.l2, self.l1, self.gamma)
            problem, fitted.noise_std_ = gaussian_problem(table, data, terms, self.noise_std, job)
            fit = solve(problem, job)
            fitted.location_, fitted.precision_, fitted.l1_ = fit.parameters
            fitted.record(fit)
            if cholesky(fitted.precision_) is None:
                warn(INDEFINITE)
        return self

    def _require_room(self, n_rows: int, width: int) -> None:
        size = f"{width:,} x {width:,} parameters"
        self._require_memory(_SOLVE_BYTES * width**2, size, "Use a smaller model.")

    @property
    def partial_correlations_(self) -> Array:
        """Each pair's correlation given all the other columns."""
        return self._current_fit().network()

    @decoded_on_host
    def impute(self, X: Any, how: str = "mean") -> Any:
        """Fill the missing values from their distribution given the rest of their rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Numbers, with NaN, None or blank text where one is missing.
        how : {"mean", "mode", "sample"}, default="mean"
            Their expectation, which is also their mode, or a new draw at each call.

        Returns
        -------
        {ndarray, sparse matrix, DataFrame}
            A copy of ``X`` in which only the missing values differ.
        """
        one_of("mean", "mode", "sample").check("how", how)
        refuse_dask(X, "impute")
        fitted, density = self._current()
        table = self._table(fitted, X, density.width, needs_names=False)
        rng = fitted.generator(self.random_state) if how == "sample" else None
        with self._engine():
            return density.impute(X, table, rng)
