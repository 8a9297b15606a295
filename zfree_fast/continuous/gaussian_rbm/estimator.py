"""The `GaussianRBM` estimator."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ...base.arguments import NON_NEGATIVE, whole
from ...base.estimator import estimator
from ...base.fitted import Seed
from ...base.gpu_input import in_place_on_gpu
from ...base.hidden import hidden_rows, mixed
from ...inputs.parameters import read_arrays
from ...kernels.device import Device
from ...kernels.layout import Array
from ...methods.solve import solve
from ...methods.table import Part
from ...rbm.parameters import layers_by_label
from ...saving.schema import probabilities, reals, saved
from ..density import Continuous, FittedContinuous
from ..fit import PROJECTION_BYTES
from .distribution import GaussianRBMDistribution
from .fit import GaussianRBMFit, l2_for
from .sml import hidden_summary


@dataclass(eq=False, repr=False)
class FittedGaussianRBM(FittedContinuous[GaussianRBMDistribution]):
    """The parameters in the data's units, and the hidden units' marginals in the training data."""

    components_: Array = saved(reals("md"))
    intercept_visible_: Array = saved(reals("d"))
    intercept_hidden_: Array = saved(reals("m"))
    scale_: Array = saved(reals("d", 0))
    marginals: Array | None = saved(probabilities("m"), "training_rates", of_training=True)
    centres: Array | None = saved(probabilities("km"), "training_clusters", of_training=True)
    given_centres: Array | None = saved(probabilities("gm"), "given_clusters", optional=True)

    def parameters(self) -> tuple[Array, ...]:
        """Return the values that fix the distribution."""
        return self.components_, self.intercept_visible_, self.intercept_hidden_, self.scale_

    def set_parameters(self, parameters: Iterable[Array]) -> None:
        """Take values in the order of `parameters`."""
        self.components_, self.intercept_visible_, self.intercept_hidden_, self.scale_ = parameters

    def build(self, reading: None, device: Device) -> GaussianRBMDistribution:
        """Check the parameters, and return their distribution."""
        arrays = _checked(self.parameters())
        return GaussianRBMDistribution(arrays, self.marginals, self.centres, device)


def _checked(parameters: Iterable[Any]) -> tuple[Array, ...]:
    components, visible, hidden, scale = parameters
    arrays = read_arrays(
        components=(components, "md"),
        intercept_visible=(visible, "d"),
        intercept_hidden=(hidden, "m"),
        scale=(scale, "d"),
    )
    if not (arrays[-1] > 0).all():
        raise ValueError(f"scale must be above 0, but it holds {arrays[-1].min()}.")
    return arrays


@estimator
class GaussianRBM(
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    Continuous[FittedGaussianRBM, GaussianRBMDistribution],
):
    """A restricted Boltzmann machine with Gaussian visible units and binary hidden ones.

    ``log p(x) = sum(softplus(components_ @ x + intercept_hidden_))
    - sum(((x - intercept_visible_) / scale_) ** 2) / 2 - log Z``

    Given the hidden units h, x is normal with mean ``intercept_visible_ + scale_ ** 2 * (h @
    components_)``. The objective is ``sum(sample_weight * loss) + l2 / 2 * sum(W ** 2)``, where the
    loss and the components W are those of the standardised data. For NCE, W is ``components_ *
    scale_``: how far each hidden unit moves the mean, in standard deviations of the noise.

    Parameters
    ----------
    n_components : int, default=16
        Hidden units.
    method : str, default="auto"
        The fitting principle: ``"score_matching"``, ``"denoising_score_matching"``, ``"nce"``,
        ``"cd"`` or ``"sml"``. ``"auto"`` is the first, and then SML from there if the hidden units'
        marginals in the model's draws miss those in the data.
    l2 : float, optional
        The ridge penalty. The default is 20 for both kinds of score matching, ``n_features + 1``
        for NCE, and none for CD and SML. The first three see only where there are data or noise,
        and large weights can put modes elsewhere.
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
        Gibbs steps between the updates of CD and SML. Each redraws the hidden units with the
        visible ones integrated out, so that chains cross between modes.
    n_chains : int or "auto", default="auto"
        SML's persistent chains. ``"auto"`` is 256 while they mix, and then 128.
    n_temperatures : int or "auto", default="auto"
        SML's temperatures for parallel tempering. ``"auto"`` is 1 while the chains mix, and then 6.
        SML averages its late steps and then matches the hidden units' marginals, unless
        ``n_chains`` is a number and this is 1, which is the classic algorithm.
    solver : {"auto", "lbfgs", "minibatch"}, default="auto"
        ``"auto"`` is L-BFGS for a method with a loss while rows x features x components is at most
        2 ** 30, about a billion. Noisy copies and NCE's draws count as rows.
    max_iter : int, default=1000
        The most L-BFGS iterations.
    tol : float, default=3e-3
        L-BFGS stops when no derivative of the objective per row exceeds this, for standardised
        data. Below 1e-5, the arithmetic is float64.
    n_iter : int or "auto", default="auto"
        Epochs of mini-batches. ``"auto"`` is enough for 3,000 steps, or 1,000 after score matching,
        and at least 5.
    batch_size : int, default=256
        Rows in a mini-batch.
    learning_rate : float or "auto", default="auto"
        About how far a parameter moves in the first steps (RMSprop). It falls in a line to zero.
        ``"auto"`` is 0.05 over the square root of the number of features, or half that after score
        matching.
    device : {"cpu", "cuda"}, default="cpu"
        Where to fit and to score. The attributes are NumPy arrays either way.
    n_threads : int, optional
        The most threads, BLAS's too. The default is the cores that this process may use.
    random_state : int, RandomState or Generator, optional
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
    method_, solver_ : str
        The method and the solver that finished the fit.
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

    n_components: int = 16
    _: KW_ONLY
    method: str = "auto"
    l2: float | None = None
    noise_std: ArrayLike | None = None
    n_negatives: int = 10
    noise: Any = None
    n_gibbs_steps: int = 3
    n_chains: int | str = "auto"
    n_temperatures: int | str = "auto"
    solver: str = "auto"
    max_iter: int = 1000
    tol: float = 3e-3
    n_iter: int | str = "auto"
    batch_size: int = 256
    learning_rate: float | str = "auto"
    device: str = "cpu"
    n_threads: int | None = None
    random_state: Seed = None
    verbose: int = 0

    _fitted_type = FittedGaussianRBM
    _parts = Part.GRADIENT | Part.CHAINS | Part.SCORES
    _has_auto = True
    _l2_spans = False  # since scale_ has no penalty
    _rules: ClassVar = {"l2": NON_NEGATIVE.or_else(None)}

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
        visible = {"intercept_visible": intercept_visible, "scale": scale}
        names, (*layers, scale) = layers_by_label(components, intercept_hidden, **visible)
        arrays = _checked(
            [*layers, scale if np.ndim(scale) else np.full(np.shape(layers[1]), scale)]
        )
        model = cls(**{"n_components": len(arrays[0]), **arguments})
        model._check_arguments()
        fitted = FittedGaussianRBM()
        fitted.set_parameters(each.copy() for each in arrays)
        fitted.name_columns(arrays[0].shape[1], names)
        model._fitted = fitted
        return model

    @in_place_on_gpu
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
        with self._fitting() as (fitted, engine):
            job = self._job(fitted, engine)
            least_l2 = l2_for(self.l2, job, width=1)
            data = self._read(fitted, X, sample_weight, least_l2, PROJECTION_BYTES, job)
            rbm = GaussianRBMFit.from_random(data, int(self.n_components), self.l2, job)
            fit = solve(rbm.problem(job), job)
            fitted.set_parameters(rbm.family.in_units(fit.parameters, data.frame))
            density = fitted.build(None, engine.device)
            fitted.record(data.in_own_units(fit, rbm.family, density, engine))
            inner = rbm.family.model(fit.parameters, np.float64)
            fitted.marginals, fitted.centres, *_ = hidden_summary(inner, data.inner, engine)
            if not job.matches_moments:
                fitted.mark_unchecked()
        return self

    @in_place_on_gpu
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
        fitted, density = self._current()
        table, count = self._table(fitted, X, density.width), density.model.n_projections
        with self._engine() as engine:
            return density.each(lambda model, x: model.hidden_means(x), table, engine, count)

    @in_place_on_gpu
    def inverse_transform(self, H: Any) -> Array:
        """Return the visible units' means, given the hidden units.

        Parameters
        ----------
        H : array-like of shape (n_samples, n_components)
            Hidden states, or their means from `transform`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            ``intercept_visible_ + scale_ ** 2 * (H @ components_)``.
        """
        weights, visible, _, scale = self._current()[1].parameters
        rows = hidden_rows(self, H, len(weights))
        with self._engine() as engine:
            return mixed(rows, weights * scale**2, visible, engine)

    @in_place_on_gpu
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
        fitted, density = self._current()
        table = self._table(fitted, X, density.width, needs_names=False)
        stream = partial(fitted.generator, self.random_state)
        with self._engine() as engine:
            return density.gibbs(table, int(n_steps), stream, engine)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)
