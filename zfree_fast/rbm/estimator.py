"""The `BernoulliRBM` estimator."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from ..base.discrete import Discrete
from ..base.estimator import estimator
from ..base.fitted import Seed
from ..base.gpu_input import in_place_on_gpu
from ..base.hidden import hidden_rows
from ..inputs.labels import in_column_order
from ..inputs.observed import Observed
from ..inputs.tables import Table
from ..inputs.units import bits, thresholded, unit_values
from ..kernels.device import on_gpu
from ..kernels.layout import Array
from ..methods.table import Part
from ..runtime.rows import Rows
from .fit import FUSED
from .fitted import FittedRBM
from .model import RBM
from .parameters import layers_by_label, read_rbm
from .training import RBM_RULES, check_size, continued_rbm, fit_rbm, streamed
from .transform import hidden_means


@estimator
class BernoulliRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Discrete[FittedRBM]):
    """A restricted Boltzmann machine with binary units; a replacement for scikit-learn's.

    ``p(v) ~ exp(intercept_visible_ @ v + sum(softplus(components_ @ v + intercept_hidden_)))``

    The objective is ``sum(sample_weight * loss) + l2 / 2 * sum(components_ ** 2)``.

    Parameters
    ----------
    n_components : int, default=256
        Hidden units.
    learning_rate : float, default=0.1
        The mini-batch step, which `fit` lowers to zero by its end. Its default SML takes up to four
        times as much if the columns are rare or only weakly related.
    batch_size : int, default=10
        Rows in a mini-batch.
    n_iter : int, default=10
        Epochs of mini-batches. On a small table of distant clusters, one is several passes.
    verbose : int, default=0
        Whether `fit` and other long calls show a progress bar.
    random_state : int, RandomState or Generator, optional
        Seeds the first weights, the shuffling and the chains.
    method : str, default="sml"
        The fitting principle. ``"sml"`` and ``"cd"`` take values in [0, 1]. ``"pseudolikelihood"``,
        ``"ratio_matching"``, ``"nce"`` and ``"self_contrastive"`` need 0 or 1.
    n_gibbs_steps : int, default=1
        Gibbs steps between the updates of SML, CD and self-contrastive estimation.
    n_chains : int or "auto", default="auto"
        SML's persistent chains. ``"auto"`` is 16 while they mix and then 24, or ``batch_size`` if
        that is more.
    n_temperatures : int or "auto", default="auto"
        SML's temperatures for parallel tempering. ``"auto"`` is 1 while the chains mix, and then 6.
        SML averages its late steps, and then compares its draws with the data and corrects them,
        unless ``n_chains`` is a number and this is 1, which is the classic algorithm.
    center : bool, default=True
        Whether mini-batch steps are taken with both layers centred on their means. It changes the
        path and not the model: the attributes are always the plain parameters.
    l2 : float, optional
        The ridge penalty. The default is none for SML and CD, and 1.0 otherwise.
    binarize : float, optional
        A threshold: greater values are on.
    missing_values : list or None, default=()
        Codes such as -99 or ``"refused"`` for a missing value, as NaN, None and blank text do. A
        usual code that is not listed is an error, unless this is None.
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
        is independent bits at the data's marginals.
    blocks : list of lists, optional
        Groups of up to 20 columns, by index or name, that pseudolikelihood predicts jointly. They
        may overlap, and a column in none is a block by itself. See `image_windows`.
    device : {"cpu", "cuda"}, default="cpu"
        Where to fit and to score. The attributes are NumPy arrays either way.
    n_threads : int, optional
        The default is the cores that this process may use. It changes no result.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The weights: float32 after `fit` on float32 input, else float64.
    intercept_visible_ : ndarray of shape (n_features,)
        The visible biases.
    intercept_hidden_ : ndarray of shape (n_components,)
        The hidden biases.
    h_samples_ : ndarray of shape (batch_size, n_components)
        The hidden states of some of SML's or CD's chains; zeros under the other methods. Classic
        SML keeps all of its ``n_chains``.
    nce_log_partition_ : float
        The log Z that NCE learned, after that method only.
    loss_curve_ : list of float
        The objective per row after each L-BFGS iteration. After each epoch or `partial_fit`, the
        unpenalised loss on a sample of rows: negative log-pseudolikelihood for the methods that
        draw chains or noise. Short calls of SML or CD repeat it until ten batches have passed.
    n_iter_ : int
        The iterations, epochs or `partial_fit` calls run.
    method_, solver_ : str
        The method and the solver that ran.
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

    n_components: int = 256
    _: KW_ONLY
    learning_rate: float = 0.1
    batch_size: int = 10
    n_iter: int = 10
    verbose: int = 0
    random_state: Seed = None
    method: str = "sml"
    n_gibbs_steps: int = 1
    n_chains: int | str = "auto"
    n_temperatures: int | str = "auto"
    center: bool = True
    l2: float | None = None
    binarize: float | None = None
    missing_values: Any = ()
    solver: str = "auto"
    max_iter: int = 1000
    tol: float = 1e-3
    n_negatives: int = 10
    noise: Any = None
    blocks: Any = None
    device: str = "cpu"
    n_threads: int | None = None

    _fitted_type = FittedRBM
    _parts = Part.GRADIENT | Part.CHAINS | Part.CONDITIONALS | Part.BITS
    _rules: ClassVar = RBM_RULES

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
        names, layers = layers_by_label(
            components, intercept_hidden, intercept_visible=intercept_visible
        )
        weights, visible, hidden = read_rbm(*layers)
        arguments.setdefault("n_components", len(hidden))
        model = cls(**arguments)
        model._check_arguments()
        check_size(model.n_components, len(hidden))
        fitted = FittedRBM()
        fitted.set_layers((weights.T.copy(), visible.copy(), hidden.copy()))
        fitted.name_columns(len(visible), names)
        model._fitted = fitted
        return model

    @in_place_on_gpu
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit from small random weights, with the visible biases at the columns' marginals.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Booleans, or numbers in [0, 1]. Some may be missing.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts. Mini-batches draw rows in proportion to it.
        """
        fit_rbm(self, X, sample_weight)
        return self

    @in_place_on_gpu
    def partial_fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Take one shuffled pass of mini-batches over ``X``.

        The arguments are those of `fit`, but no value may be missing. ``l2`` is spread over all
        the rows seen so far. SML slows its own steps and keeps their average; its classic form and
        the other methods do neither.
        """
        self._fitted = continued_rbm(self, X, sample_weight)
        return self

    @in_place_on_gpu
    def transform(self, X: Any) -> Array:
        """Return each hidden unit's probability of being on.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The visible values. Any that are missing are summed out.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            float32 if both ``X`` and the model are, else float64.
        """
        return hidden_means(self, X)

    @in_place_on_gpu
    def inverse_transform(self, H: Any) -> Array:
        """Return each visible unit's probability of being on, given the hidden units.

        Parameters
        ----------
        H : {array-like, sparse matrix} of shape (n_samples, n_components)
            Hidden states, such as the draws of the next RBM in a stack, or their means.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            float32 if both ``H`` and the model are, else float64. ``binarize`` is not undone.
        """
        distribution = self._current()[1]
        model = cast(RBM, distribution.model).transposed()
        rows = hidden_rows(self, H, model.width)
        with self._engine() as engine:
            return model.transform(rows, distribution.result_dtype(rows), engine)

    @in_place_on_gpu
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
            The final visible states. With ``binarize`` outside [0, 1), they are as in `sample`.
        """
        if (X is None) == (v is None):
            raise TypeError("gibbs takes the starting states once, as X or as v.")
        X = v if X is None else X
        if np.ndim(X) == 1 and not sparse.issparse(X):
            return super().gibbs(
                X[None] if on_gpu(X) else [in_column_order(X, self._current_fit().labels, "X")],
                n_steps,
            )[0]
        return super().gibbs(X, n_steps)

    @property
    def _n_features_out(self) -> int:
        return len(self._checked_fit().components_)

    def _reading(self) -> float | None:
        return self.binarize

    def _read_table(self, X: Any, fitted: FittedRBM | None) -> Table:
        return super()._read_table(streamed(X, self.method), fitted)

    def _training_rows(
        self, fitted: FittedRBM, X: Any, observed: Observed, weights: Array | None
    ) -> Rows:
        table = observed.table.numeric()
        if self.binarize is not None:
            rows = thresholded(table, self.binarize)
        elif self.method not in FUSED:
            remedy = "Set a threshold with binarize=, or use method='sml' for values in [0, 1]."
            rows = bits(table, remedy)
        else:
            rows, outside = unit_values(table)
            if outside:
                raise ValueError(
                    f"{table.describe(outside)}, but values must lie in [0, 1]. Scale the data, as "
                    "MinMaxScaler does, or set a threshold with binarize=."
                )
        return Rows(rows.table, weights, rows.decode).kept_sparse()
