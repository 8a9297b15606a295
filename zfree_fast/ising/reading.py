"""How `Ising` and `IsingLasso` read training data as bits."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from ..inputs.frames import declared_categories
from ..inputs.labels import Labels, in_column_order
from ..inputs.levels import Levels, check_levels, two_valued
from ..inputs.observed import Observed
from ..inputs.units import thresholded
from ..inputs.weights import read_counts
from ..messages import ArgumentError
from ..runtime.rows import Rows
from .fitted import FittedPairwise


def given_levels(model: Any, labels: Labels) -> Levels | None:
    """Return an estimator's ``levels`` argument, checked, for columns with some labels."""
    if model.levels is None:
        return None
    if model.binarize is not None:
        raise ArgumentError("levels and binarize both say which values are on. Set only one.")
    return check_levels(in_column_order(model.levels, labels, "levels"))


def read_bits(
    model: Any, fitted: FittedPairwise, X: Any, sample_weight: ArrayLike | None, penalty: float
) -> tuple[Observed, Rows]:
    """Record the columns and the levels of ``X``. Return its observed values and weighted bits."""
    observed = model._observed(fitted, X, are_declared=model.levels is not None)
    if (given := given_levels(model, fitted.labels)) or model.binarize is None:
        rows, levels = two_valued(observed.table, given, declared_categories(X))
    else:
        rows, levels = thresholded(observed.table, model.binarize), (0, 1)
    fitted.set_levels(levels)
    weights = read_counts(sample_weight, len(rows), X, penalty)
    return observed, replace(rows, weights=weights)
