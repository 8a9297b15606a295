"""The `GaussianMRF` estimator."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from ..data.parameters import read_graph
from ..data.real import Frame, read_arrays
from ..engines.threads import Threads
from ..kernels.devices import Device
from ..kernels.layout import Array
from ..models.gaussian import Gaussian, GaussianFamily
from ..models.graphs import CompleteGraph, Graph
from ..solvers import precision_matrix
from . import feedback
from .arguments import Rule
from .base import LogPartition
from .continuous import Placed
from .continuous_fit import DENOISING, RULES, ContinuousEstimator, Training
from .density import Annealing

_INDEFINITE = (
    "precision_ is not positive definite, so it describes no distribution, and has no likelihoods "
    "or draws. Too few rows, a graph that lacks strong edges, or nearly collinear columns can "
    "cause this. Raise l2, add edges, or use method='denoising_score_matching' with more noise."
)


class GaussianMRF(ContinuousEstimator):
    """A Gaussian Markov random field, fitted without a determinant.

    ``log p(x) = -(x - location_) @ precision_ @ (x - location_) / 2 - log Z``

    The objective is ``sum(sample_weight * loss) + l2 / 2 * sum(P[i, j] ** 2)`` over i < j, where
    the loss and the precision P are those of the standardised data. With no graph and no penalty,
    score matching gives the inverse of the covariance, and denoising adds ``noise_std ** 2`` to
    the covariance's diagonal first.

    Parameters
    ----------
    method : str, default="score_matching"
        The fitting principle: that, ``"denoising_score_matching"`` or ``"nce"``.
    l2 : float, default=0.0
        The ridge penalty.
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
    max_iter : int, default=1000
        The most L-BFGS iterations.
    tol : float, default=1e-4
        L-BFGS stops when no derivative of the objective per row exceeds this, for scaled data.
        Below 1e-5, the arithmetic is float64.
    device : {"cpu", "cuda"}, default="cpu"
        Where to fit and to score. The attributes are NumPy arrays either way.
    n_threads : int, optional
        The default is the available cores, capped by ``OMP_NUM_THREADS``. It changes no result.
    random_state : int or RandomState, optional
        Seeds NCE's noise, and draws.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    location_ : ndarray of shape (n_features,)
        The mean.
    precision_ : ndarray of shape (n_features, n_features)
        Symmetric. `fit` warns if it is not positive definite.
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
    >>> from zfree_fast import GaussianMRF
    >>> GaussianMRF().fit([[1, 1], [-1, -1], [1, 0], [-1, 0]]).precision_.round(6)
    array([[ 2., -2.],
           [-2.,  4.]])
    """

    _rules: ClassVar[dict[str, Rule]] = RULES

    def __init__(
        self,
        *,
        method: str = "score_matching",
        l2: float = 0.0,
        graph: Any = None,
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
        self.method = method
        self.l2 = l2
        self.graph = graph
        self.noise_std = noise_std
        self.n_negatives = n_negatives
        self.noise = noise
        self.max_iter = max_iter
        self.tol = tol
        self.device = device
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the location and the precision.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers, in any units.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts.
        """
        with self._fitting(afresh=True) as engine:
            data = self._training(X, sample_weight)
            width, free = data.rows.width, self.graph is None
            edges = None if free else read_graph(self.graph, width, data.table.names)
            if self.method == "nce":
                self._fit_nce(data, edges, engine)
            else:
                frame = data.moments.standardised()
                self._set_parameters(frame, self._match_scores(data, edges), np.zeros(width))
            if self._factor() is None:
                feedback.warn(_INDEFINITE)
        return self

    def _match_scores(self, data: Training, edges: Array | None) -> Array:
        """Return the precision of the standardised data."""
        moments, l2 = data.moments, self._penalty(data).l2
        if edges is None and not l2 and self.method != DENOISING:
            moments.require_rank()
        covariance = moments.smoothed(self.noise_std_ if self.method == DENOISING else 0.0)
        try:
            if edges is None:
                spectrum = None if self.method == DENOISING else moments.spectrum
                precision = precision_matrix.on_all_pairs(covariance, l2, spectrum)
            else:
                precision = precision_matrix.on_graph(covariance, l2, Graph(len(covariance), edges))
        except linalg.LinAlgError as error:
            raise ValueError(
                "The rows do not determine the precision: some columns that are linked are too "
                "nearly collinear. Pass more rows, use a sparser graph, or raise l2."
            ) from error
        self._record("direct", [precision_matrix.objective(precision, covariance, l2)])
        return precision

    def _fit_nce(self, data: Training, edges: Array | None, engine: Threads) -> None:
        """Start from score matching. Only a free, unpenalised precision can be whitened."""
        width, device, penalty = data.rows.width, engine.device, self._penalty(data)
        if edges is None and not penalty.l2:
            frame, start = data.moments.whitened(), np.eye(width)
        else:
            frame, start = data.moments.standardised(), self._match_scores(data, edges)
        graph = CompleteGraph(width, device) if edges is None else Graph(width, edges, device)
        family = GaussianFamily(graph, penalty.l2)
        objective, rows = self._noise_contrast(data, frame, engine), frame.view(data.rows)
        point = self._run_lbfgs(objective, family, family.point(start), rows, penalty, engine)
        precision, linear = map(device.get, family.parameters(point))
        self._set_parameters(frame, precision, np.linalg.solve(precision, linear))
        self._finish(family.model(point, np.float64), data, frame, engine)

    def _set_parameters(self, frame: Frame, precision: Array, location: Array) -> None:
        precision = frame.slopes(frame.slopes(precision).T)
        self.location_, self.precision_ = frame.outward(location), (precision + precision.T) / 2

    def _arrays(self) -> tuple[Array, ...]:
        location, precision = read_arrays(
            location_=(self.location_, "d"), precision_=(self.precision_, "dd")
        )
        return location, (precision + precision.T) / 2

    def _placed(self, device: Device) -> Placed:
        location, precision = self._arrays()
        return Placed(Gaussian(precision, np.zeros(len(location)), np.float64, device), location)

    def _factor(self) -> Array | None:
        """Return the upper Cholesky factor of the precision, if it has one."""
        factor, failed = linalg.lapack.dpotrf(self._arrays()[1])
        return None if failed else factor

    def _definite_factor(self) -> Array:
        if (factor := self._factor()) is None:
            raise ValueError(_INDEFINITE)
        return factor

    def _normalise(self, settings: Annealing, engine: Threads) -> LogPartition:
        widths = math.sqrt(2 * math.pi) / self._definite_factor().diagonal()
        return LogPartition(float(np.log(widths).sum()), 0.0, "exact")

    def _draw(self, n_rows: int, engine: Threads, rng: np.random.Generator) -> Array:
        factor = self._definite_factor()
        normal = rng.standard_normal((n_rows, len(factor)))
        return linalg.solve_triangular(factor, normal.T).T + self._arrays()[0]
