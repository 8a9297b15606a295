"""`transform`, for an estimator of an RBM with either visible layer."""

from typing import Any

from ..inputs.missing import missing_if_any
from ..kernels.layout import Array


def hidden_means(rbm: Any, X: Any) -> Array:
    """Return each hidden unit's probability of being on, with any missing values summed out."""
    fitted = rbm._checked_fit()  # Only missing values need the visible biases corrected.
    distribution = fitted.distribution(rbm._reading(), rbm._device())
    table = rbm._table(fitted, X, distribution.width)
    if fitted.unfinished and missing_if_any(table) is not None:
        distribution = rbm._finished(fitted).distribution(rbm._reading(), rbm._device())
    model = distribution.model
    with rbm._engine() as engine:
        if incomplete := distribution.incomplete_scores(table, engine):
            means = incomplete.means(model.hidden_means, model.n_hidden)
            return means.astype(distribution.result_dtype(incomplete.rows))
        rows = distribution.coding.encode(table).kept_sparse()
        return model.transform(rows, distribution.result_dtype(rows), engine)
