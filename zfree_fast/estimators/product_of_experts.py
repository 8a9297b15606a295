"""The `ProductOfExperts` estimator."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ..data.real import ROUNDING, Frame, read_arrays
from ..engines.threads import Threads
from ..inference.hamiltonian import Hamiltonian
from ..kernels.devices import Device
from ..kernels.layout import Array
from ..models.experts import EXPERTS, ExpertsFamily
from .arguments import ArgumentError, Rule, one_of, whole
from .base import LogPartition, generator
from .continuous import Placed
from .continuous_fit import DENOISING, RIDGE_RULES, RidgeEstimator
from .density import Annealing


class ProductOfExperts(ClassNamePrefixFeaturesOutMixin, TransformerMixin, RidgeEstimator):
    """A product of heavy-tailed densities along learned directions: ICA, if it is square.

    ``log p(x) = sum(g(components_ @ (x - location_))) - log Z``

    The objective is ``sum(sample_weight * loss) + l2 / 2 * sum(W ** 2)``. The loss and the
    components W are those of the whitened data, so no linear change of units changes the fit.

    Parameters
    ----------
    n_components : int, optional
        Experts: at least as many as features, which is the default.
    expert : {"logistic", "student", "laplace"}, default="logistic"
        The density exp(g), which has variance 1. In that order, g(s) is
        ``-2 * log(cosh(pi * s / sqrt(12)))``, ``-2.5 * log(1 + s ** 2 / 2)`` for four degrees of
        freedom, or ``-sqrt(2) * abs(s)``. Score matching refuses the last.
    method : str, default="score_matching"
        The fitting principle: that, ``"denoising_score_matching"`` or ``"nce"``.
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
        The default is the available cores, capped by ``OMP_NUM_THREADS``. It changes no result.
    random_state : int or RandomState, optional
        Seeds the first weights, noise, mini-batches and draws.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The unmixing matrix, in the data's units. The order and signs of its rows are arbitrary.
    location_ : ndarray of shape (n_features,)
        The data's mean, which is also the mode.
    noise_std_ : ndarray of shape (n_features,)
        ``noise_std``, or its default.
    nce_log_partition_ : float
        The log Z that NCE learned, after that method only.
    loss_curve_ : list of float
        The objective per row after each L-BFGS iteration, for whitened data. After each epoch
        of mini-batches, the score-matching loss on a fixed sample of rows.
    n_iter_ : int
        The iterations or epochs run.
    solver_ : str
        The solver that ran.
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

    _rules: ClassVar[dict[str, Rule]] = RIDGE_RULES | {
        "expert": one_of(*EXPERTS),
        "n_components": whole(1).or_else(None),
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        expert: str = "logistic",
        method: str = "score_matching",
        l2: float = 0.0,
        noise_std: ArrayLike | None = None,
        n_negatives: int = 10,
        noise: Any = None,
        solver: str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        n_iter: int | str = "auto",
        batch_size: int = 256,
        learning_rate: float | str = "auto",
        device: str = "cpu",
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.expert = expert
        self.method = method
        self.l2 = l2
        self.noise_std = noise_std
        self.n_negatives = n_negatives
        self.noise = noise
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.n_iter = n_iter
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.device = device
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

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
        with self._fitting(afresh=True) as engine:
            if self.method == "score_matching":
                self._require_smooth(f"Use method='nce' or {DENOISING!r}, or another expert.")
            data, device = self._training(X, sample_weight), engine.device
            width = data.rows.width
            count = int(self.n_components or width)
            if count < width:
                raise ArgumentError(
                    f"n_components={count} experts cannot be normalised in {width} dimensions, "
                    f"since the density would be flat along {width - count}. Use at least "
                    f"{width}, or reduce the table with PCA."
                )
            frame = data.moments.whitened(self.noise_std_ if self.method == DENOISING else None)
            family = ExpertsFamily(EXPERTS[self.expert], count, width, device)
            directions = np.linalg.qr(self._generator().standard_normal((count, width)))[0]
            start = device.put(frame.unturned(directions).ravel())
            point = self._solve(family, start, count, data, frame, engine)
            self.components_ = frame.slopes(device.get(point).reshape(count, width))
            self.location_ = frame.location
            self._finish(family.model(point, np.float64), data, frame, engine)
        return self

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
        (placed, rows), rate = self._fitted(X), EXPERTS[self.expert].rate
        count = placed.model.n_ridges
        return self._each(
            lambda block, _: placed.model.fields(block)[:, :count] / rate, placed, rows, count
        )

    def hyvarinen_score(self, X: Any) -> Array:
        """Return each row's ``|grad log p| ** 2 / 2 + Laplacian of log p``. Lower is better.

        Its mean compares models on one data set. It changes with the columns' units, and Laplace
        experts have none.
        """
        self._require_smooth("Compare such models by score.")
        return super().hyvarinen_score(X)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _require_smooth(self, remedy: str) -> None:
        if self.expert == "laplace":
            raise ArgumentError(
                "Score matching needs a second derivative, which expert='laplace' lacks at its "
                f"kink. {remedy}"
            )

    def _arrays(self) -> tuple[Array, ...]:
        arrays = read_arrays(components_=(self.components_, "md"), location_=(self.location_, "d"))
        return *arrays, np.array(EXPERTS[self.expert].rate)

    def _placed(self, device: Device) -> Placed:
        weights, location, _ = self._arrays()
        return Placed(EXPERTS[self.expert].model(weights, np.float64, device), location)

    def _round(self) -> tuple[Array, Frame]:
        """Return the weights in a frame where their columns are orthonormal, and that frame."""
        weights, location, _ = self._arrays()
        lengths = np.maximum(linalg.norm(weights, axis=0), np.finfo(np.float64).tiny)
        left, gains, right = linalg.svd(weights / lengths, full_matrices=False)
        if len(gains) < len(location) or gains[-1] <= ROUNDING * gains[0]:
            raise ValueError(
                "The rows of components_ do not span the features, so the density cannot be "
                "normalised. Fit again with more experts, or a lower l2."
            )
        return left, Frame(location, 1 / lengths, 1 / gains, right.T)

    def _chains(self, weights: Array, engine: Threads, rng: np.random.Generator) -> Hamiltonian:
        model = EXPERTS[self.expert].model(weights, np.float32, engine.device)
        return Hamiltonian(model, engine, rng)

    def _normalise(self, settings: Annealing, engine: Threads) -> LogPartition:
        (weights, frame), expert = self._round(), EXPERTS[self.expert]
        if len(weights) == len(frame.location):
            areas = len(weights) * math.log(expert.area / expert.rate)
            return LogPartition(areas + frame.log_volume, 0.0, "exact")
        chains = self._chains(weights, engine, generator(self.random_state))
        value, stderr = chains.log_partition(settings.n_chains, settings.n_steps)
        return LogPartition(value + frame.log_volume, stderr, "ais")

    def _draw(self, n_rows: int, engine: Threads, rng: np.random.Generator) -> Array:
        weights, frame = self._round()
        if len(weights) == len(frame.location):
            return frame.outward(EXPERTS[self.expert].draw((n_rows, len(weights)), rng) @ weights)
        return frame.outward(self._chains(weights, engine, rng).draw(n_rows))
