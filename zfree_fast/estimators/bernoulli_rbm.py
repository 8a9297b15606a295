"""The `BernoulliRBM` estimator."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse
from scipy.special import logit
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from ..data.levels import Levels
from ..data.parameters import read_rbm
from ..data.rows import Rows
from ..data.shards import refuse_dask
from ..data.tables import Table, read_weights
from ..data.units import bits, thresholded, unit_values
from ..engines.threads import Threads
from ..kernels.centring import Offsets
from ..kernels.devices import Device
from ..kernels.layout import Array, padded
from ..models.precision import working_dtype
from ..models.protocols import Model
from ..models.rbm import RBM, pad_layers
from ..models.rbm_family import RBMFamily
from ..objectives.contrastive import Contrastive
from ..objectives.nce import NoiseContrast, count_draws
from ..objectives.row_loss import RowLoss
from ..objectives.self_contrastive import SelfContrast
from ..solvers.centred import CentredSteps, FusedSteps, GradientSteps
from ..solvers.full_batch import Penalty
from ..solvers.minibatch import Schedule
from . import feedback
from .arguments import FLAG, NON_NEGATIVE, POSITIVE, Rule, whole
from .binary_fit import RULES, BinaryEstimator, Objective

_FUSED = "sml", "cd"
_LBFGS_WORK = 1 << 27  # the most rows x visible x hidden for which "auto" is L-BFGS

Parameters = tuple[Array, Array, Array]  # visible-by-hidden weights, visible and hidden biases


class _Seen(NamedTuple):
    """What `partial_fit` remembers of the earlier rows."""

    weight: float
    n_rows: int
    visible_means: Array
    hidden_means: Array
    chains: Array | None = None  # self-contrastive estimation's, which are visible states

    def rates(self) -> Array:
        """Return the visible means with half a count added to each side."""
        return (self.visible_means * self.n_rows + 0.5) / (self.n_rows + 1)


class BernoulliRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BinaryEstimator):
    """A restricted Boltzmann machine with binary units; a replacement for scikit-learn's.

    ``p(v) ~ exp(intercept_visible_ @ v + sum(softplus(components_ @ v + intercept_hidden_)))``

    The objective is ``sum(sample_weight * loss) + l2 / 2 * sum(components_ ** 2)``.

    Parameters
    ----------
    n_components : int, default=256
        Hidden units.
    learning_rate : float, default=0.1
        The mini-batch step. `fit` lowers it in a line to zero; `partial_fit` keeps it constant.
    batch_size : int, default=10
        Rows in a mini-batch, and the number of chains.
    n_iter : int, default=10
        Epochs of mini-batches.
    verbose : int, default=0
        Whether `fit` shows a progress bar.
    random_state : int or RandomState, optional
        Seeds the first weights, the shuffling and the chains.
    method : str, default="sml"
        The fitting principle. ``"sml"`` and ``"cd"`` take values in [0, 1]. ``"pseudolikelihood"``,
        ``"ratio_matching"``, ``"nce"`` and ``"self_contrastive"`` need 0 or 1.
    n_gibbs_steps : int, default=1
        Gibbs steps between the updates of SML, CD and self-contrastive estimation.
    center : bool, default=True
        Whether mini-batch steps are taken with both layers centred on their means. It changes the
        path and not the model: the attributes are always the plain parameters.
    l2 : float, optional
        The ridge penalty. The default is none for SML and CD, and 1.0 otherwise.
    binarize : float, optional
        A threshold: greater values are on.
    solver : {"auto", "lbfgs", "minibatch"}, default="auto"
        ``"auto"`` is L-BFGS for pseudolikelihood, ratio matching and NCE while distinct rows x
        features x components is at most 2 ** 27 (about 130 million), and mini-batches otherwise.
        NCE's draws count as rows, and the states of ``blocks`` as features.
    max_iter : int, default=1000
        The most L-BFGS iterations.
    tol : float, default=1e-3
        L-BFGS stops when no derivative of the objective per row exceeds this, in coordinates scaled
        to about unit curvature. Below 1e-5, the arithmetic is float64.
    n_negatives : int, default=10
        Draws of noise for each row, in NCE and self-contrastive estimation.
    noise : object, optional
        NCE's noise: a fitted model, or anything with ``sample(n_samples)`` and a normalised
        ``log_likelihood(X)``. If ``sample`` takes ``random_state``, it is given a seed. The default
        is independent bits at the data's rates.
    blocks : list of lists, optional
        Groups of up to 20 columns, by index or name, that pseudolikelihood predicts jointly. They
        may overlap, and a column in none is a block by itself. See `image_windows`.
    device : {"cpu", "cuda"}, default="cpu"
        Where to fit and to score. The attributes are NumPy arrays either way.
    n_threads : int, optional
        The default is the available cores, capped by ``OMP_NUM_THREADS``. It changes no result.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The weights: float32 after `fit` on float32 input, else float64.
    intercept_visible_ : ndarray of shape (n_features,)
        The visible biases.
    intercept_hidden_ : ndarray of shape (n_components,)
        The hidden biases.
    h_samples_ : ndarray of shape (batch_size, n_components)
        The hidden states of SML's or CD's chains; zeros under the other methods.
    nce_log_partition_ : float
        The log Z that NCE learned, after that method only.
    loss_curve_ : list of float
        The objective per row after each L-BFGS iteration. After each epoch or `partial_fit`, the
        unpenalised loss on a sample of rows: negative log-pseudolikelihood for the methods that
        draw chains or noise.
    n_iter_ : int
        The iterations, epochs or `partial_fit` calls run.
    solver_ : str
        The solver that ran.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if all were strings.

    Examples
    --------
    >>> from zfree_fast import BernoulliRBM
    >>> X = [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 1]]
    >>> BernoulliRBM(n_components=2, random_state=0).fit_transform(X).shape
    (4, 2)
    """

    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "center": FLAG,
        "l2": NON_NEGATIVE.or_else(None),
        "learning_rate": POSITIVE,
        "n_components": whole(1),
        "n_iter": whole(0),
    }

    def __init__(
        self,
        n_components: int = 256,
        *,
        learning_rate: float = 0.1,
        batch_size: int = 10,
        n_iter: int = 10,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        method: str = "sml",
        n_gibbs_steps: int = 1,
        center: bool = True,
        l2: float | None = None,
        binarize: float | None = None,
        solver: str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-3,
        n_negatives: int = 10,
        noise: Any = None,
        blocks: Any = None,
        device: str = "cpu",
        n_threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.verbose = verbose
        self.random_state = random_state
        self.method = method
        self.n_gibbs_steps = n_gibbs_steps
        self.center = center
        self.l2 = l2
        self.binarize = binarize
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.n_negatives = n_negatives
        self.noise = noise
        self.blocks = blocks
        self.device = device
        self.n_threads = n_threads

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @classmethod
    def from_parameters(
        cls,
        components: ArrayLike,
        intercept_visible: ArrayLike,
        intercept_hidden: ArrayLike,
        **arguments: Any,
    ) -> Self:
        """Return a ready model with a copy of these parameters, which `partial_fit` can continue.

        Parameters
        ----------
        components : array-like of shape (n_components, n_features)
            The weights.
        intercept_visible : array-like of shape (n_features,)
            The visible biases.
        intercept_hidden : array-like of shape (n_components,)
            The hidden biases.
        **arguments
            Passed to the constructor, such as ``random_state``.
        """
        weights, visible, hidden = read_rbm(components, intercept_visible, intercept_hidden)
        arguments.setdefault("n_components", len(hidden))
        model = cls(**arguments)
        model._check_arguments()
        model._check_size(len(hidden))
        model._set_parameters((weights.T, visible, hidden), weights.dtype)
        model.n_features_in_ = len(visible)
        return model

    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit from small random weights, with the visible biases at the columns' rates.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Booleans, or numbers in [0, 1].
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts. Mini-batches draw rows in proportion to it.
        """
        with self._fitting(afresh=True) as engine:
            table = self._table(X, width=None)
            subsets, given = self._subsets(table), self._training_rows(table, sample_weight)
            dtype = np.float32 if given.table.dtype == np.float32 else np.float64
            self._require_room(given.width)
            self.h_samples_ = np.zeros((self.batch_size, self.n_components), dtype)
            rows, full_batch = given, False
            if self._allows_lbfgs(given):
                distinct = given.merged()
                if self._is_affordable(distinct, subsets):
                    rows, full_batch = distinct, True
            # Merging rows must not change the start, so L-BFGS counts them by their weight.
            count = int(np.clip(rows.total_weight, 100, 1e9)) if full_batch else rows.n_counted
            start = self._start(rows, count)
            objective = self._objective(table, given, self._seen.rates(), subsets, engine)
            if full_batch and isinstance(objective, RowLoss | NoiseContrast):
                self._set_parameters(self._fit_lbfgs(objective, start, rows, engine), dtype)
            else:
                size = min(self.batch_size, rows.n_counted)
                schedule = Schedule(self.learning_rate, self.n_iter, falling=True)
                losses = self._descend(objective, start, dtype, rows, size, schedule, engine)
                self._record("minibatch", losses)
        return self

    def partial_fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Take one shuffled pass of mini-batches over ``X``, at a constant learning rate.

        The arguments are those of `fit`. ``l2`` is spread over all the rows seen so far.
        """
        refuse_dask(X, "partial_fit")
        with self._fitting(afresh=False) as engine:
            dtype: DTypeLike = np.float64
            if hasattr(self, "components_"):
                weights, visible, hidden = self._arrays()
                self._check_size(len(hidden))
                table = self._table(X, width=len(visible))
                rows = self._training_rows(table, sample_weight)
                start, dtype = (weights.T, visible, hidden), weights.dtype
                self._see(rows, engine.device)
            else:
                table = self._table(X, width=None)
                rows = self._training_rows(table, sample_weight)
                self._require_room(rows.width)
                start = self._start(rows, rows.n_counted)
            rates, subsets = self._seen.rates(), self._subsets(table)
            objective = self._objective(table, rows, rates, subsets, engine)
            schedule = Schedule(self.learning_rate, n_epochs=1, falling=False)
            losses = self._descend(objective, start, dtype, rows, self.batch_size, schedule, engine)
            self._record("minibatch", getattr(self, "loss_curve_", []) + losses)
        return self

    def transform(self, X: Any) -> Array:
        """Return each hidden unit's probability of being on.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The visible values.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            float32 if both ``X`` and the model are, else float64.
        """
        model, rows = self._fitted(X)
        out = np.empty((len(rows), model.n_hidden), self._result_dtype(rows))
        with self._engine() as engine:
            return engine.apply(
                lambda block, _: model.hidden_means(block), rows, model.blocking, out
            )

    def gibbs(self, X: Any = None, n_steps: int = 1, *, v: Any = None) -> Array:
        """Run a Gibbs chain from each row. Each call draws new random numbers.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features) or (n_features,)
            The starting visible values.
        n_steps : int, default=1
            Steps, each of which draws the hidden layer and then the visible one.
        v : optional
            scikit-learn's name for ``X``.

        Returns
        -------
        ndarray of bool, shaped like ``X``
            The final visible states.
        """
        if (X is None) == (v is None):
            raise TypeError("gibbs takes the starting states once, as X or as v.")
        X = v if X is None else X
        if not sparse.issparse(X) and np.ndim(X) == 1:
            return self._gibbs(np.asarray(X)[None], n_steps)[0][0]
        return self._gibbs(X, n_steps)[0]

    @property
    def _rates(self) -> Array:  # type: ignore[override]
        return self._seen.visible_means

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _arrays(self) -> tuple[Array, Array, Array]:
        return read_rbm(self.components_, self.intercept_visible_, self.intercept_hidden_)

    def _set_parameters(self, parameters: Parameters, dtype: DTypeLike) -> None:
        weights, visible, hidden = parameters
        self.components_ = weights.T.astype(dtype, order="F")
        self.intercept_visible_ = visible.astype(dtype)
        self.intercept_hidden_ = hidden.astype(dtype)

    def _model(self, device: Device, dtype: DTypeLike | None = None) -> RBM:
        weights, visible, hidden = self._arrays()
        dtype = working_dtype(dtype or weights.dtype, weights, visible, hidden)
        return RBM(pad_layers(weights.T, visible, hidden, dtype, device), len(hidden), device)

    def _levels(self) -> Levels:
        return 0.0, 1.0

    def _result_dtype(self, rows: Rows) -> np.dtype[Any]:
        single = rows.table.dtype == np.asarray(self.components_).dtype == np.float32
        return np.dtype(np.float32 if single else np.float64)

    def _check_size(self, n_hidden: int) -> None:
        if n_hidden != self.n_components:
            raise ValueError(
                f"n_components is {self.n_components}, but the parameters have {n_hidden} hidden "
                "units. Set it to match, or call fit to start again."
            )

    def _decode(self, table: Table, only_bits: bool = False) -> Rows:
        if self.binarize is not None:
            return thresholded(table, self.binarize)
        table = table.numeric()
        if only_bits:
            return bits(
                table, "Only binary rows have a probability: set a threshold with binarize=."
            )
        rows, outside = unit_values(table)
        if outside:
            feedback.warn(
                f"{table.describe(outside)}, outside the range [0, 1] that the model describes. "
                "Scale the data, as MinMaxScaler(clip=True) does, or set binarize=."
            )
        return rows

    def _training_rows(self, table: Table, sample_weight: ArrayLike | None) -> Rows:
        table = table.numeric()
        if self.binarize is not None:
            rows = thresholded(table, self.binarize)
        elif self.method not in _FUSED:
            remedy = "Set a threshold with binarize=, or use method='sml' for values in [0, 1]."
            rows = bits(table, remedy)
        else:
            rows, outside = unit_values(table)
            if outside:
                raise ValueError(
                    f"{table.describe(outside)}, but values must lie in [0, 1]. Scale the data, as "
                    "MinMaxScaler does, or set a threshold with binarize=."
                )
        return replace(rows, weights=read_weights(sample_weight, len(rows)))

    def _require_room(self, width: int) -> None:
        units, chains = int(self.n_components), int(self.batch_size)
        size = f"{width:,} columns, {units:,} hidden units and batches of {chains:,}"
        n_bytes = 24 * padded(units) * (width + chains) + 8 * chains * padded(width)
        self._require_memory(n_bytes, size, "Lower n_components or batch_size.")

    def _penalty(self) -> float:
        """Return the ``l2`` that one unit of weight bears."""
        default = 0.0 if self.method in _FUSED else 1.0
        return float(default if self.l2 is None else self.l2) / self._seen.weight

    def _start(self, rows: Rows, count: int) -> Parameters:
        """Forget earlier rows, and return nearly independent bits at these rows' rates."""
        means, hidden = rows.means(), np.zeros(self.n_components)
        self._seen = _Seen(rows.total_weight, count, means, hidden + 0.5)
        weights = self._generator().standard_normal((rows.width, len(hidden)), np.float32)
        weights *= (2 / sum(weights.shape)) ** 0.5  # Glorot's: 0.01 is slow to break symmetry
        visible = logit(self._seen.rates()) - weights.sum(axis=1) / 2
        return weights, visible, -np.einsum("i,ij->j", means, weights)

    def _see(self, rows: Rows, device: Device) -> None:
        """Add some rows to what is remembered."""
        means, seen = rows.means(), getattr(self, "_seen", None)
        shape = np.shape(self.components_)
        if seen is None or (len(seen.hidden_means), len(seen.visible_means)) != shape:
            hidden = self._model(device).hidden_means(device.put(rows.take(slice(1000))))
            seen = _Seen(0.0, 0, means, device.get(hidden.mean(axis=0)))
        weight, count = seen.weight + rows.total_weight, seen.n_rows + rows.n_counted
        means = seen.visible_means + rows.total_weight / weight * (means - seen.visible_means)
        self._seen = seen._replace(weight=weight, n_rows=count, visible_means=means)

    def _is_affordable(self, distinct: Rows, subsets: list[Array] | None) -> bool:
        """Return whether L-BFGS was asked for, or a pass over these rows is quick."""
        n_rows, n_terms = distinct.n_counted, distinct.width
        if self.method == "nce":
            n_rows += min(count_draws(distinct, int(self.n_negatives)), 1 << distinct.width)
        elif self.method == "pseudolikelihood" and subsets:
            n_terms = sum(1 << len(subset) for subset in subsets)
        work = n_rows * n_terms * int(self.n_components)
        return self._required_solver(distinct) == "lbfgs" or work <= _LBFGS_WORK

    def _fit_lbfgs(
        self,
        objective: RowLoss[Model] | NoiseContrast,
        start: Parameters,
        rows: Rows,
        engine: Threads,
    ) -> Parameters:
        rates, penalty = self._seen.rates(), Penalty(self._penalty())
        family = RBMFamily(rates, self.n_components, penalty.l2, objective.power, engine.device)
        point = family.point(*map(engine.device.put, start))
        point = self._run_lbfgs(objective, family, point, rows, penalty, engine)
        weights, visible, hidden = map(engine.device.get, family.parameters(point))
        return weights, visible, hidden

    def _descend(
        self,
        objective: Objective,
        start: Parameters,
        dtype: DTypeLike,
        rows: Rows,
        batch_size: int,
        schedule: Schedule,
        engine: Threads,
    ) -> list[float]:
        """Run mini-batches from ``start``, set the attributes, and return the losses."""
        seen, units, device = self._seen, int(self.n_components), engine.device
        centres = self.center * seen.visible_means, self.center * seen.hidden_means
        offsets = Offsets(*(device.pad(means, np.float32) for means in centres))
        layers = pad_layers(*start, np.float32, device)
        shared = layers, units, offsets, bool(self.center), self._penalty(), int(batch_size), engine
        chains = device.zeros(self.batch_size, units, np.float32)
        kept = np.asarray(getattr(self, "h_samples_", np.empty((0, units))))[: len(chains)]
        chains[: len(kept), :units] = device.put(kept)
        steps: CentredSteps
        if isinstance(objective, Contrastive):
            steps = FusedSteps(*shared, objective, chains)
        else:
            steps = GradientSteps(*shared, objective)
        if isinstance(objective, SelfContrast) and seen.chains is not None:
            objective.chains = device.put(seen.chains.copy())
        losses = self._run_epochs(objective, steps, rows, schedule, engine)
        if isinstance(objective, SelfContrast) and objective.chains is not None:
            self._seen = seen = seen._replace(chains=device.get(objective.chains))
        weights, visible, hidden, chains, means = map(device.get, (*layers, chains, offsets.hidden))
        self._set_parameters((weights[:, :units], visible[: rows.width], hidden[:units]), dtype)
        self.h_samples_ = chains[:, :units].astype(dtype)
        if self.center:
            self._seen = seen._replace(hidden_means=means[:units].astype(np.float64))
        return losses
