"""The `CategoricalRBM` estimator."""

from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from ..base.arguments import one_of
from ..base.discrete import Discrete
from ..base.estimator import estimator
from ..base.fitted import Seed
from ..base.gpu_input import decoded_on_host, in_place_on_gpu
from ..base.hidden import hidden_rows
from ..inputs.categories import MISSING
from ..inputs.observed import Observed
from ..inputs.tables import Table
from ..kernels.layout import Array
from ..kernels.placement import holding
from ..methods.table import Part
from ..potts import columns
from ..rbm.training import RBM_RULES, check_size, continued_rbm, fit_rbm, streamed
from ..rbm.transform import hidden_means
from ..runtime.rows import Rows
from ..runtime.threads import Threads
from .fitted import FittedCategorical, read_categorical
from .model import CategoricalModel


@estimator
class CategoricalRBM(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, Discrete[FittedCategorical]
):
    """A restricted Boltzmann machine for categories or aligned sequences, with binary hidden units.

    ``log p(x) = sum_i b[i, x[i]] + sum_j softplus(c[j] + sum_i W[j, i, x[i]]) - log Z``

    Parameters
    ----------
    n_components : int, default=256
        Hidden units.
    method : {"sml", "cd", "pseudolikelihood"}, default="sml"
        The fitting principle.
    alphabet, categories, missing_values : optional
        As in `Potts`: the letters of sequences, each column's states, and codes for no value.
    learning_rate, batch_size, n_iter, n_gibbs_steps, n_chains, n_temperatures, center : optional
        The mini-batches, as in `BernoulliRBM`.
    l2, solver, max_iter, tol, device, n_threads, random_state, verbose : optional
        As in `BernoulliRBM`, where each state of each column counts as a feature.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features, q)
        The weights W. q is the most states of any column. Parameters past a column's last state
        are zero, and are no part of the model.
    intercept_visible_, intercept_hidden_ : ndarrays of shape (n_features, q) and (n_components,)
        The biases b and c.
    categories_, alphabet_
        As in `Potts`: each column's states in the parameters' order, and any sequences' letters.
    h_samples_, loss_curve_, n_iter_, method_, solver_, n_features_in_, feature_names_in_
        As in `BernoulliRBM`.

    Examples
    --------
    >>> from zfree_fast import CategoricalRBM
    >>> X = [["red", "round"], ["green", "round"], ["yellow", "long"]] * 200
    >>> CategoricalRBM(4, random_state=0).fit(X).impute([["yellow", None]]).tolist()
    [['yellow', 'long']]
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
    alphabet: str | None = None
    categories: Any = None
    missing_values: Any = ()
    solver: str = "auto"
    max_iter: int = 1000
    tol: float = 1e-3
    device: str = "cpu"
    n_threads: int | None = None

    _fitted_type = FittedCategorical
    _parts = Part.GRADIENT | Part.CHAINS | Part.CONDITIONALS
    _rules: ClassVar = RBM_RULES | {
        "categories": columns.CATEGORIES,
        "method": one_of("pseudolikelihood", "cd", "sml"),  # NCE has no noise for codes.
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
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

        They are shaped like the attributes, and ``arguments`` go to the constructor. The states are
        0 to q - 1, unless ``alphabet`` or ``categories`` names them.
        """
        weights, visible, hidden = read_categorical(components, intercept_visible, intercept_hidden)
        model = cls(**{"n_components": len(hidden), **arguments})
        model._check_arguments()
        check_size(model.n_components, len(hidden))
        width, n_states = visible.shape
        model._fitted = fitted = FittedCategorical(n_features_in_=width)
        fitted.set_states(columns.given_states(model, fitted) or [np.arange(n_states)] * width)
        fitted.set_layers(fitted.by_feature(weights, visible, hidden))
        return model

    @decoded_on_host
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to a table of categories, of which some may be missing, or to aligned sequences.

        ``X`` is as in `Potts.fit`, and each row counts ``sample_weight`` times. ``y`` is ignored.
        """
        fit_rbm(self, X, sample_weight)
        return self

    @decoded_on_host
    def partial_fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Take one pass over some complete rows, as `BernoulliRBM.partial_fit` does.

        The first rows fix the states, unless ``categories`` or ``alphabet`` names them.
        """
        self._fitted = cast(FittedCategorical, continued_rbm(self, X, sample_weight))
        return self

    @in_place_on_gpu
    def transform(self, X: Any) -> Array:
        """Return each hidden unit's probability of being on, with any missing values summed out."""
        return hidden_means(self, X)

    @in_place_on_gpu
    def inverse_transform(self, H: Any) -> Array:
        """Return each state's probability given hidden states or means, as (rows, columns, q)."""
        fitted, distribution = self._current()
        model = cast(CategoricalModel, distribution.model)
        rows, count = hidden_rows(self, H, model.n_hidden), model.states.n_features
        with self._engine() as engine:
            return fitted.by_state(engine.each(model.visible_means, rows, model.blocking, count))

    @property
    def _n_features_out(self) -> int:
        return len(self._checked_fit().components_)

    def _read_table(self, X: Any, fitted: FittedCategorical | None) -> Table:
        X = streamed(holding(X).get(X), self.method)  # Categories are found on the host.
        return columns.letter_table(self, X, fitted) or super()._read_table(X, fitted)

    def _training_rows(
        self, fitted: FittedCategorical, X: Any, observed: Observed, weights: Array | None
    ) -> Rows:
        table = observed.table
        if is_first := fitted.components_ is None:
            fitted.set_states(columns.found_states(self, fitted, X, table))
        rows = replace(fitted.coding().encode(table), weights=weights)
        if is_first:
            columns.check_found_states(self, fitted, table, observed.marked(rows, MISSING))
        return rows

    def _covariances(self, fitted: FittedCategorical, rows: Rows, engine: Threads) -> Array:
        return columns.covariances(fitted, rows, engine)
