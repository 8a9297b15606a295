"""The `BernoulliRBM` estimator."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from ..data.parameters import read_rbm
from ..data.rows import Rows
from ..data.tables import Table, read_weights
from ..data.units import bits, thresholded, unit_values
from ..engines.threads import Threads
from ..kernels import devices
from ..kernels.centring import Offsets
from ..kernels.layout import Array
from ..models.rbm import RBM, pad_layers
from ..models.rbm_family import RBMFamily
from ..objectives.bit_flips import BitFlips
from ..solvers.centred import CentredSteps, FlipSteps, FusedSteps
from ..solvers.full_batch import Penalty
from ..solvers.minibatch import Schedule
from . import feedback
from .arguments import FLAG, NON_NEGATIVE, POSITIVE, Rule, whole
from .binary import RULES, BinaryEstimator

_LBFGS_WORK = 1 << 29  # the most rows x visible x hidden for which "auto" is L-BFGS

Parameters = tuple[Array, Array, Array]  # visible-by-hidden weights, visible and hidden biases


class _Seen(NamedTuple):
    """What `partial_fit` remembers of the earlier rows."""

    weight: float
    visible_means: Array
    hidden_means: Array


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
    method : {"sml", "cd", "pseudolikelihood", "ratio_matching"}, default="sml"
        The fitting principle. SML and CD take values in [0, 1]; the others need 0 or 1.
    n_gibbs_steps : int, default=1
        Gibbs steps between the updates of SML and CD.
    center : bool, default=True
        Whether mini-batch steps are taken with both layers centred on their means. It changes the
        path and not the model: the attributes are always the plain parameters.
    l2 : float, optional
        The ridge penalty. The default is none for SML and CD, and 1.0 otherwise.
    binarize : float, optional
        A threshold: greater values are on.
    solver : {"auto", "lbfgs", "minibatch"}, default="auto"
        ``"auto"`` is L-BFGS for pseudolikelihood and ratio matching while distinct rows x features
        x components is at most 2 ** 29 (about 500 million), and mini-batches otherwise.
    max_iter : int, default=1000
        The most L-BFGS iterations.
    tol : float, default=1e-3
        L-BFGS stops when no derivative of the objective per row exceeds this, in coordinates scaled
        to about unit curvature. Below 1e-5, the arithmetic is float64.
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
        The chains' hidden states; zeros if the method has none.
    loss_curve_ : list of float
        The objective per row after each L-BFGS iteration. After each epoch or `partial_fit`, the
        unpenalised loss on a sample of rows: negative log-pseudolikelihood for SML and CD.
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
            objective, rows = self._objective(), self._training_rows(X, sample_weight, width=None)
            dtype = np.float32 if rows.table.dtype == np.float32 else np.float64
            self.h_samples_ = np.zeros((self.batch_size, self.n_components), dtype)
            if isinstance(objective, BitFlips) and self.solver != "minibatch":
                merged = rows.merged()
                work = merged.n_counted * rows.width * int(self.n_components)
                if self.solver == "lbfgs" or work <= _LBFGS_WORK:
                    self._set_parameters(self._fit_lbfgs(objective, merged, engine), dtype)
                    return self
            start, size = self._start(rows), min(self.batch_size, rows.n_counted)
            schedule = Schedule(self.learning_rate, self.n_iter, falling=True)
            self._record("minibatch", self._descend(start, dtype, rows, size, schedule, engine))
        return self

    def partial_fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Take one shuffled pass of mini-batches over ``X``, at a constant learning rate.

        The arguments are those of `fit`. ``l2`` is spread over all the rows seen so far.
        """
        with self._fitting(afresh=False) as engine:
            dtype: DTypeLike = np.float64
            if hasattr(self, "components_"):
                weights, visible, hidden = self._parameters()
                self._check_size(len(hidden))
                rows = self._training_rows(X, sample_weight, width=len(visible))
                start, dtype = (weights.T, visible, hidden), weights.dtype
                self._see(rows)
            else:
                rows = self._training_rows(X, sample_weight, width=None)
                start = self._start(rows)
            schedule = Schedule(self.learning_rate, n_epochs=1, falling=False)
            losses = self._descend(start, dtype, rows, self.batch_size, schedule, engine)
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
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _parameters(self) -> tuple[Array, Array, Array]:
        return read_rbm(self.components_, self.intercept_visible_, self.intercept_hidden_)

    def _set_parameters(self, parameters: Parameters, dtype: DTypeLike) -> None:
        weights, visible, hidden = parameters
        self.components_ = weights.T.astype(dtype, order="F")
        self.intercept_visible_ = visible.astype(dtype)
        self.intercept_hidden_ = hidden.astype(dtype)

    def _model(self) -> RBM:
        return RBM.from_components(*self._parameters(), devices.named(self.device))

    def _result_dtype(self, rows: Rows) -> np.dtype[Any]:
        single = rows.table.dtype == np.asarray(self.components_).dtype == np.float32
        return np.dtype(np.float32 if single else np.float64)

    def _check_size(self, n_hidden: int) -> None:
        if n_hidden != self.n_components:
            raise ValueError(
                f"n_components is {self.n_components}, but the parameters have {n_hidden} hidden "
                "units. Set it to match, or call fit to start again."
            )

    def _decode(self, table: Table) -> Rows:
        if self.binarize is not None:
            return thresholded(table, self.binarize)
        table = table.numeric()
        rows, outside = unit_values(table)
        if outside:
            feedback.warn(
                f"{table.describe(outside)}, outside the range [0, 1] that the model describes. "
                "Scale the data, as MinMaxScaler(clip=True) does, or set binarize=."
            )
        return rows

    def _training_rows(self, X: Any, sample_weight: ArrayLike | None, width: int | None) -> Rows:
        table = self._table(X, width).numeric()
        if self.binarize is not None:
            rows = thresholded(table, self.binarize)
        elif isinstance(self._objective(), BitFlips):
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

    def _penalty(self) -> float:
        """Return the ``l2`` that one unit of weight bears."""
        default = 1.0 if isinstance(self._objective(), BitFlips) else 0.0
        return float(default if self.l2 is None else self.l2) / self._seen.weight

    def _start(self, rows: Rows) -> Parameters:
        """Forget earlier rows, and return nearly independent bits at these rows' rates."""
        means, hidden = rows.means(), np.zeros(self.n_components)
        self._seen = _Seen(rows.total_weight, means, hidden + 0.5)
        weights = self._generator().standard_normal((rows.width, len(hidden)), np.float32)
        weights *= (2 / sum(weights.shape)) ** 0.5  # Glorot's: 0.01 is slow to break symmetry
        rates = _smoothed(means, rows.n_counted)
        visible = np.log(rates / (1 - rates)) - weights.sum(axis=1) / 2
        return weights, visible, -np.einsum("i,ij->j", means, weights)

    def _see(self, rows: Rows) -> None:
        """Add some rows to what is remembered."""
        means, seen = rows.means(), getattr(self, "_seen", None)
        shape = np.shape(self.components_)
        if seen is None or (len(seen.hidden_means), len(seen.visible_means)) != shape:
            model = self._model()
            hidden = model.hidden_means(model.device.put(rows.take(slice(1000))))
            seen = _Seen(0.0, means, model.device.get(hidden.mean(axis=0)))
        weight = seen.weight + rows.total_weight
        means = seen.visible_means + rows.total_weight / weight * (means - seen.visible_means)
        self._seen = _Seen(weight, means, seen.hidden_means)

    def _fit_lbfgs(self, objective: BitFlips, rows: Rows, engine: Threads) -> Parameters:
        start, penalty = self._start(rows), Penalty(self._penalty())
        rates = _smoothed(self._seen.visible_means, rows.n_counted)
        family = RBMFamily(rates, self.n_components, penalty.l2, objective.power, engine.device)
        point = family.point(*map(engine.device.put, start))
        point = self._run_lbfgs(family, point, rows, penalty, engine)
        weights, visible, hidden = map(engine.device.get, family.parameters(point))
        return weights, visible, hidden

    def _descend(
        self,
        start: Parameters,
        dtype: DTypeLike,
        rows: Rows,
        batch_size: int,
        schedule: Schedule,
        engine: Threads,
    ) -> list[float]:
        """Run mini-batches from ``start``, set the attributes, and return the losses."""
        objective, seen, units = self._objective(), self._seen, int(self.n_components)
        device = engine.device
        offsets = Offsets(*(device.pad(self.center * means, np.float32) for means in seen[1:]))
        layers = pad_layers(*start, np.float32, device)
        shared = layers, units, offsets, bool(self.center), self._penalty(), int(batch_size), engine
        chains = device.zeros(self.batch_size, units, np.float32)
        kept = np.asarray(getattr(self, "h_samples_", np.empty((0, units))))[: len(chains)]
        chains[: len(kept), :units] = device.put(kept)
        steps: CentredSteps
        if isinstance(objective, BitFlips):
            steps = FlipSteps(*shared, objective)
        else:
            steps = FusedSteps(*shared, objective, chains)
        losses = self._run_epochs(steps, rows, schedule, engine)
        weights, visible, hidden, chains, means = map(device.get, (*layers, chains, offsets.hidden))
        self._set_parameters((weights[:, :units], visible[: rows.width], hidden[:units]), dtype)
        self.h_samples_ = chains[:, :units].astype(dtype)
        if self.center:
            self._seen = seen._replace(hidden_means=means[:units].astype(np.float64))
        return losses


def _smoothed(means: Array, count: float) -> Array:
    """Return rates with half a count added to each side."""
    return (means * count + 0.5) / (count + 1)
