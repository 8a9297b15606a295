"""The `GaussianRBM` estimator."""

import math
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ..data.memory import require_memory
from ..data.real import Frame, read_arrays
from ..data.rows import Rows
from ..engines.threads import Threads
from ..inference.exact import MOST_BITS, Enumeration, is_small
from ..inference.sampling import TemperedSampler
from ..kernels.devices import Device
from ..kernels.layout import Array
from ..models.gaussian_rbm import GaussianRBMFamily
from ..models.ising import IsingModel, from_matrix
from ..models.ridges import HIDDEN_UNIT, RidgeModel
from ..objectives.contrastive import Contrastive
from ..solvers.full_batch import Penalty
from ..solvers.minibatch import BatchObjective, new_key
from . import feedback
from .arguments import NON_NEGATIVE, Rule, one_of, whole
from .base import LogPartition
from .continuous import Placed
from .continuous_fit import DENOISING, METHODS, RIDGE_RULES, RidgeEstimator, Training
from .density import Annealing

_L2 = {"score_matching": 20.0, DENOISING: 20.0, "nce": 5.0, "cd": 0.0, "sml": 0.0}
_CHECKED_ROWS, _CHECKED_STEPS, _CHECKED_EXACTLY = 512, 20, 20  # the last is in hidden units
_MOST_GAP = 0.2  # KL divergence in one hidden unit, which is at most that in the whole model


class GaussianRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, RidgeEstimator):
    """A restricted Boltzmann machine with Gaussian visible units and binary hidden ones.

    ``log p(x) = sum(softplus(components_ @ x + intercept_hidden_))
    - sum(((x - intercept_visible_) / scale_) ** 2) / 2 - log Z``

    Given the hidden units h, x is normal with mean ``intercept_visible_ + scale_ ** 2 * (h @
    components_)``. The objective is ``sum(sample_weight * loss) + l2 / 2 * sum(W ** 2)``, where the
    loss and the components W are those of the standardised data.

    Parameters
    ----------
    n_components : int, default=16
        Hidden units.
    method : str, default="score_matching"
        The fitting principle: that, ``"denoising_score_matching"``, ``"nce"``, ``"cd"`` or
        ``"sml"``.
    l2 : float, optional
        The ridge penalty. The default is 20 for both kinds of score matching, 5 for NCE, and none
        for CD and SML. The first three see only where there are data or noise, and large weights
        can put modes elsewhere. `fit` warns if they have.
    noise_std : float or array-like of shape (n_features,), optional
        The noise of denoising score matching and of `denoise`, in the data's units. The default is
        0.05 of each column's standard deviation.
    n_negatives : int, default=10
        NCE's draws of noise for each row.
    noise : object, optional
        NCE's noise: a fitted model, or anything with ``sample(n_samples)`` and a normalised
        ``log_likelihood(X)``. If ``sample`` takes ``random_state``, it is given a seed. The default
        is the Gaussian with the data's mean and covariance.
    n_gibbs_steps : int, default=3
        Gibbs steps between the updates of CD and SML. Each also redraws the hidden units with the
        visible ones integrated out, so that chains cross between modes.
    solver : {"auto", "lbfgs", "minibatch"}, default="auto"
        ``"auto"`` is L-BFGS for a method with a loss while rows x features x components is at most
        2 ** 30, about a billion. Noisy copies and NCE's draws count as rows.
    max_iter : int, default=1000
        The most L-BFGS iterations.
    tol : float, default=3e-3
        L-BFGS stops when no derivative of the objective per row exceeds this, for standardised
        data. Below 1e-5, the arithmetic is float64.
    n_iter : int or "auto", default="auto"
        Epochs of mini-batches. ``"auto"`` is enough for 3,000 steps, and at least 5.
    batch_size : int, default=256
        Rows in a mini-batch, and the number of chains.
    learning_rate : float or "auto", default="auto"
        About how far a parameter moves in the first steps (RMSprop). It falls in a line to zero.
        ``"auto"`` is 0.05 over the square root of the number of features.
    device : {"cpu", "cuda"}, default="cpu"
        Where to fit and to score. The attributes are NumPy arrays either way.
    n_threads : int, optional
        The default is the available cores, capped by ``OMP_NUM_THREADS``. It changes no result.
    random_state : int or RandomState, optional
        Seeds the first weights, noise, mini-batches and chains.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The weights. Every parameter is in the data's units.
    intercept_visible_ : ndarray of shape (n_features,)
        The mean when every hidden unit is off.
    intercept_hidden_ : ndarray of shape (n_components,)
        The hidden biases.
    scale_ : ndarray of shape (n_features,)
        Each feature's standard deviation, given the hidden units.
    noise_std_ : ndarray of shape (n_features,)
        ``noise_std``, or its default.
    nce_log_partition_ : float
        The log Z that NCE learned, after that method only.
    loss_curve_ : list of float
        The objective per row after each L-BFGS iteration, for standardised data. After each epoch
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
    >>> from zfree_fast import GaussianRBM
    >>> two_blobs = GaussianRBM.from_parameters([[4.0]], [0.0], [-8.0], [1.0])
    >>> X = two_blobs.sample(5000, random_state=0)
    >>> GaussianRBM(1, random_state=0).fit(X).scale_.round(1)
    array([1.])
    """

    _rules: ClassVar[dict[str, Rule]] = RIDGE_RULES | {
        "l2": NON_NEGATIVE.or_else(None),
        "method": one_of(*_L2),
        "n_components": whole(1),
        "n_gibbs_steps": whole(1),
    }

    def __init__(
        self,
        n_components: int = 16,
        *,
        method: str = "score_matching",
        l2: float | None = None,
        noise_std: ArrayLike | None = None,
        n_negatives: int = 10,
        noise: Any = None,
        n_gibbs_steps: int = 3,
        solver: str = "auto",
        max_iter: int = 1000,
        tol: float = 3e-3,
        n_iter: int | str = "auto",
        batch_size: int = 256,
        learning_rate: float | str = "auto",
        device: str = "cpu",
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.l2 = l2
        self.noise_std = noise_std
        self.n_negatives = n_negatives
        self.noise = noise
        self.n_gibbs_steps = n_gibbs_steps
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

    @classmethod
    def from_parameters(
        cls,
        components: ArrayLike,
        intercept_visible: ArrayLike,
        intercept_hidden: ArrayLike,
        scale: ArrayLike = 1.0,
        **arguments: Any,
    ) -> Self:
        """Return a ready model with a copy of these parameters.

        Parameters
        ----------
        components : array-like of shape (n_components, n_features)
            The weights.
        intercept_visible : array-like of shape (n_features,)
            The visible biases.
        intercept_hidden : array-like of shape (n_components,)
            The hidden biases.
        scale : float or array-like of shape (n_features,), default=1.0
            The visible units' standard deviations.
        **arguments
            Passed to the constructor, such as ``random_state``.
        """
        scale = scale if np.ndim(scale) else np.full(np.shape(intercept_visible), scale)
        arrays = _read(components, intercept_visible, intercept_hidden, scale)
        model = cls(**{"n_components": len(arrays[0]), **arguments})
        model._check_arguments()
        model._set_parameters(*(each.copy() for each in arrays))
        model.n_features_in_ = arrays[0].shape[1]
        return model

    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit from small random weights.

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
            data, device = self._training(X, sample_weight), engine.device
            frame, count = data.moments.standardised(), int(self.n_components)
            width = data.rows.width
            family = GaussianRBMFamily(count, width, self._penalty(data).l2, device)
            rng = self._generator()
            weights = rng.standard_normal((count, width)) * (2 / (count + width)) ** 0.5
            start = family.point(weights, precision=1.5)
            point = self._solve(family, start, count, data, frame, engine)
            weights, fields, centre, precisions = map(device.get, family.parameters(point))
            components = frame.slopes(weights)
            visible = frame.outward(centre - weights.sum(axis=0) / (2 * precisions))
            hidden = fields - components @ frame.outward(centre)
            self._set_parameters(components, visible, hidden, frame.scales / np.sqrt(precisions))
            inner = family.model(point, np.float64)
            self._finish(inner, data, frame, engine)
            self._check_shares(inner, frame, frame.view(data.rows), engine)
        return self

    def transform(self, X: Any) -> Array:
        """Return each hidden unit's probability of being on.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            ``sigmoid(X @ components_.T + intercept_hidden_)``.
        """
        placed, rows = self._fitted(X)

        def part(block: Array, _first: int) -> Array:
            fields = placed.model.fields(block)
            placed.model.device.rbm.activate(fields)
            return fields[:, : placed.model.n_ridges]

        return self._each(part, placed, rows, placed.model.n_ridges)

    def gibbs(self, X: Any, n_steps: int = 1) -> Array:
        """Run a Gibbs chain from each row. Each call draws new random numbers.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The starting visible values.
        n_steps : int, default=1
            Steps, each of which draws the hidden layer and then the visible one.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The final visible values, with their noise.
        """
        whole(0).check("n_steps", n_steps)
        (placed, rows), key = self._fitted(X, needs_names=False), new_key(self._generator())

        def part(block: Array, first: int) -> Array:
            return placed.model.gibbs(block, key, int(n_steps), first, hops=False)

        return self._each(part, placed, rows, rows.width) + placed.centre

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _objective(self, data: Training, frame: Frame, engine: Threads) -> BatchObjective:
        if self.method in METHODS:
            return super()._objective(data, frame, engine)
        return Contrastive(int(self.n_gibbs_steps), self.method == "sml", dtype=np.float32)

    def _penalty(self, data: Training) -> Penalty:
        return Penalty((_L2[self.method] if self.l2 is None else self.l2) / data.rows.total_weight)

    def _check_shares(self, inner: RidgeModel, frame: Frame, rows: Rows, engine: Threads) -> None:
        """Record the hidden units' rates on the data, and warn if the model's own are far off."""
        self._rates = self._hidden_rates(inner, rows, engine)
        rng, device = self._generator(), engine.device
        if inner.n_ridges <= _CHECKED_EXACTLY:
            draws = frame.inward(self._draw(_CHECKED_ROWS, engine, rng))
        else:
            starts = device.put(rows.take(rows.shuffled(rng, _CHECKED_ROWS)))
            draws = device.get(inner.gibbs(starts, new_key(rng), _CHECKED_STEPS, 0))
        own = self._hidden_rates(inner, Rows(draws), engine)
        pairs = (np.clip([each, 1 - each], 1e-3, None) for each in (self._rates, own))
        gaps = rel_entr(*pairs).sum(axis=0)
        if gaps[unit := gaps.argmax()] > _MOST_GAP:
            feedback.warn(
                f"The model's modes have the wrong shares: hidden unit {unit} is on for "
                f"{self._rates[unit]:.0%} of the data, but {own[unit]:.0%} of the model's draws. "
                "So its likelihoods and draws are poor, though transform and denoise may be good. "
                "Raise l2, use fewer components, or try another method: 'nce' suits separate "
                "clusters, and 'cd' suits many features."
            )

    def _set_parameters(self, weights: Array, visible: Array, hidden: Array, scale: Array) -> None:
        self.components_, self.scale_ = weights, scale
        self.intercept_visible_, self.intercept_hidden_ = visible, hidden

    def _arrays(self) -> tuple[Array, ...]:
        return _read(self.components_, self.intercept_visible_, self.intercept_hidden_, self.scale_)

    def _placed(self, device: Device) -> Placed:
        weights, visible, hidden, scale = self._arrays()
        offsets = hidden + weights @ visible
        parameters = weights, offsets, weights.sum(axis=0) / 2, scale**-2
        constant = -float(offsets.sum()) / 2 - len(offsets) * math.log(2)
        return Placed(RidgeModel(HIDDEN_UNIT, parameters, np.float64, device), visible, constant)

    def _hidden_marginal(self, device: Device, dtype: type[np.floating[Any]]) -> IsingModel:
        """Integrate out the visible units, which leaves an Ising model of the hidden ones."""
        weights, visible, hidden, scale = self._arrays()
        work = f"Normalising or drawing from {len(hidden):,} hidden units"
        require_memory(48 * len(hidden) ** 2, work, "Use fewer.")
        overlaps = weights * scale**2 @ weights.T
        own, pairs = overlaps.diagonal(), np.triu(overlaps, 1)
        return from_matrix(pairs + pairs.T, hidden + weights @ visible + own / 2, device, dtype)

    def _hidden_rates(self, model: RidgeModel, rows: Rows, engine: Threads) -> Array:
        """Return how often each hidden unit is on: a half, less the energy's slope by its bias."""
        _, gradients = engine.mean(
            lambda *part: (0.0, model.energy_gradient(*part)), rows, model.blocking
        )
        return 0.5 - engine.device.get(gradients[1])

    def _start_rates(self, model: RidgeModel, rows: Rows, engine: Threads) -> Array | None:
        return self._hidden_rates(model, rows, engine) if model.n_ridges > MOST_BITS else None

    def _normalise(self, settings: Annealing, engine: Threads) -> LogPartition:
        marginal = partial(self._hidden_marginal, engine.device)
        noise = float(np.log(math.sqrt(2 * math.pi) * self._arrays()[-1]).sum())
        if is_small(model := marginal(np.float64)):
            return LogPartition(Enumeration(model, engine).log_partition() + noise, 0.0, "exact")
        result = self._anneal(marginal(np.float32), settings, engine)
        return result._replace(value=result.value + noise)

    def _draw(self, n_rows: int, engine: Threads, rng: np.random.Generator) -> Array:
        if is_small(model := self._hidden_marginal(engine.device, np.float64)):
            hidden = Enumeration(model, engine).draw(n_rows, rng)
        else:
            model = self._hidden_marginal(engine.device, np.float32)
            sampler = TemperedSampler(model, self._base_rates(model, engine, rng), engine)
            hidden = sampler.draw(n_rows, rng)
        weights, visible, _, scale = self._arrays()
        noise = rng.standard_normal((n_rows, len(scale)))
        return visible + scale * (hidden @ (weights * scale) + noise)


def _read(components: Any, visible: Any, hidden: Any, scale: Any) -> tuple[Array, ...]:
    arrays = read_arrays(
        components=(components, "md"),
        intercept_visible=(visible, "d"),
        intercept_hidden=(hidden, "m"),
        scale=(scale, "d"),
    )
    if not (arrays[-1] > 0).all():
        raise ValueError(f"scale must be above 0, but it holds {arrays[-1].min()}.")
    return arrays
