"""What every estimator of a network can do. Its fitted model is a `Network`."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import clone

from ..inputs.labels import Labels, column_labels
from ..inputs.weights import read_weights
from ..kernels.layout import Array
from ..runtime.memory import require_memory
from ..runtime.shards import refuse_dask
from .arguments import PROPORTION, whole
from .edges import Bootstrap, edge_records, summarise
from .fitted import generator
from .gpu_input import decoded_on_host
from .resampling import Refits


class Network(Protocol):
    """A fitted model whose columns are joined by edges."""

    @property
    def labels(self) -> Labels:
        """The columns' labels."""

    def network(self) -> Any:
        """Return the checked matrix of signed edges, dense or sparse."""

    def left_out(self) -> Array:
        """Return a mask of the columns that varied too little to have edges."""


def edge_list(
    self: Any, labels: Sequence[Any] | None = None, *, standard_errors: Any = None
) -> Array:
    """Return each edge once, the strongest first.

    Its weight is the coupling, the partial correlation, or ``weights_`` with any sign.

    Parameters
    ----------
    labels : sequence, optional
        The columns' names. The default is the fitted table's, else their positions.
    standard_errors : optional
        The result of `Ising.standard_errors`, which adds the field ``stderr``.

    Returns
    -------
    record array with the fields source, target and weight
        For ``pandas.DataFrame``, or networkx's ``Graph.add_weighted_edges_from``.
    """
    fitted: Network = self._current_fit()
    matrix, more = fitted.network(), {}
    names = column_labels(fitted.labels, labels, matrix.shape[0])
    if sparse.issparse(matrix):
        first, second, weights = sparse.find(sparse.triu(matrix))
    else:
        first, second = np.nonzero(np.triu(matrix != 0))
        weights = matrix[first, second]
    if standard_errors is not None:
        errors = getattr(standard_errors, "couplings", standard_errors)
        if np.shape(errors) != matrix.shape:
            raise ValueError("standard_errors must be the result of this model's standard_errors.")
        more["stderr"] = errors[first, second] if len(weights) else weights
    return edge_records(names, first, second, weights, **more)


@decoded_on_host
def bootstrap(
    self: Any,
    X: Any,
    n_resamples: int = 1000,
    random_state: Any = None,
    *,
    sample_weight: ArrayLike | None = None,
    confidence_level: float = 0.95,
) -> Bootstrap:
    """Fit the network to resamples of the rows. This estimator, fitted or not, is unchanged.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
        Rows as for `fit`. Each resample draws its missing values anew.
    n_resamples : int, default=1000
        How many tables of the same size to draw, with replacement.
    random_state : int, RandomState or Generator, optional
        A seed. The default is the estimator's ``random_state``.
    sample_weight : array-like of shape (n_samples,), optional
        How many times each row counts. A resample has as many rows as their rounded sum.
    confidence_level : float, default=0.95
        The share of the resamples that an interval spans.

    Returns
    -------
    edges : record array with the fields source, target, weight, lower, upper and inclusion
        Each pair that the whole table or any resample links, the strongest first. ``weight`` is
        its weight in the whole table, as in `edge_list`.
    lower, upper : ndarray of shape (n_features, n_features)
        The percentile interval of each weight, zeros included. `Ising` widens that of a pair with
        a rare combination of values, which no resample can make much commoner.
    inclusion : ndarray of shape (n_features, n_features)
        The share of the resamples in which each weight is not zero.
    n_degenerate : int
        The resamples in which some further column was left out for want of variety. It has no
        edges in them, and they still count.
    networks : ndarray of shape (n_resamples, n_features, n_features)
        Each resample's weights.
    """
    whole(1).check("n_resamples", n_resamples)
    PROPORTION.check("confidence_level", confidence_level)
    rng = stream_for(self, random_state)
    with self._refits(X, sample_weight, may_merge=True) as fits:
        size, advice = fits.whole.size, "Lower n_resamples."
        require_memory(8 * (n_resamples + 8) * size, f"Keeping {n_resamples:,} networks", advice)
        least = fits.least_errors() if fits.least_errors else np.zeros_like(fits.whole)
        networks = np.empty((n_resamples, *fits.whole.shape))
        for k, each in enumerate(fits.each([fits.resample(rng)] * n_resamples, "bootstrap")):
            networks[k] = each
    return summarise(fits.whole, networks, least, confidence_level, fits.labels, fits.n_degenerate)


def stream_for(model: Any, random_state: Any) -> np.random.Generator:
    """Return the stream of some resamples."""
    return generator(model.random_state if random_state is None else random_state)


def dense_network(fitted: Network) -> Array:
    """Return a fitted model's matrix of signed edges."""
    matrix = fitted.network()
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@contextmanager
def refits(
    self: Any,
    X: Any,
    sample_weight: Any,
    *,
    may_merge: bool,
    result: Callable[[Any], Array] = dense_network,
) -> Iterator[Refits]:
    """Yield a way to fit a copy of a model to any weights on the rows of ``X``."""
    refuse_dask(X, "Resampling")
    model = clone(self).fit(X, sample_weight=sample_weight).set_params(verbose=0)
    if hasattr(model, "l2_"):  # A resample's repeated rows would mislead a new choice.
        model.set_params(l2=model.l2_)
    observed = model._observed(model._fitted_type(), X, are_declared=True)
    counts = observed.weights(read_weights(sample_weight, observed.table.values.shape[0], X))

    def outcome() -> tuple[Array, Array]:
        return result(model._fitted), model._fitted.left_out()

    def fit(weights: Array) -> tuple[Array, Array]:
        model.fit(X, sample_weight=weights)
        return outcome()

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some columns of X are|Column .* of X has the|EBIC chose")
        labels = column_labels(model._fitted.labels, None, model.n_features_in_)
        whole_network, left_out = outcome()
        fits = Refits(counts, fit, whole_network, left_out, labels, self.verbose)
        if hasattr(model, "_error_bounds"):  # The copy keeps the fit to the whole table.
            fits.least_errors = partial(copy(model)._error_bounds, X, sample_weight)
        yield fits
