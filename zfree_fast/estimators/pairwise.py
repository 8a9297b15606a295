"""What `Ising` and `IsingLasso` share: two levels, and ``couplings_`` and ``fields_`` for them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from ..data.codings import BitCoding
from ..data.frames import declared_categories
from ..data.levels import Levels, check_levels, is_spin, two_valued
from ..data.parameters import read_ising
from ..data.tables import Table
from ..data.units import thresholded
from ..data.weights import read_counts
from ..engines.rows import Rows
from ..engines.threads import Threads
from ..inference.distribution import Distribution
from ..inference.networks import column_labels, edge_records
from ..kernels.layout import Array
from ..messages import ArgumentError
from ..models.ising import from_matrix
from ..models.states import Bits


def edge_list(self: Any, labels: Sequence[Any] | None = None) -> Array:
    """Return each pair with a non-zero coupling once, the strongest first.

    Parameters
    ----------
    labels : sequence, optional
        The columns' names. The default is the fitted table's, else their positions.

    Returns
    -------
    record array with the fields source, target and weight
        For ``pandas.DataFrame``, or networkx's ``Graph.add_weighted_edges_from``.
    """
    check_is_fitted(self)
    couplings, fields = read_ising(self.couplings_, self.fields_)
    names = column_labels(self, labels, len(fields))
    first, second, weights = sparse.find(sparse.triu(couplings))
    return edge_records(names, first, second, weights)


def distribution(self: Any, engine: Threads) -> Distribution:
    """Return the model in 0/1 coding, which is the kernels'."""
    (couplings, fields), offset = read_ising(self.couplings_, self.fields_), 0.0
    if self.coding_ == "spin":
        offset = float(np.sum(self.fields_) - np.sum(self.couplings_) / 2)  # every spin is -1
        couplings, fields = 4 * couplings, 2 * (fields - couplings.sum(axis=1))
    return Distribution(
        build=from_matrix,
        terms=(couplings, fields),
        parameters=(
            fields,
            *(sparse.find(couplings) if sparse.issparse(couplings) else [couplings]),
        ),
        states=Bits(len(fields)),
        coding=BitCoding(self.levels_, self.binarize),
        engine=engine,
        rates=getattr(self, "_rates", ()),
        centres=getattr(self, "_centres", ()),
        offset=offset,
    )


def given_levels(model: Any) -> Levels | None:
    """Return an estimator's ``levels`` argument, checked."""
    if model.levels is not None and model.binarize is not None:
        raise ArgumentError("levels and binarize both say which values are on. Set only one.")
    return None if model.levels is None else check_levels(model.levels)


def set_levels(model: Any, levels: Levels) -> None:
    """Set an estimator's ``levels_`` and ``coding_``."""
    model.levels_, model.coding_ = levels, "spin" if is_spin(levels) else "binary"


def learn_levels(
    model: Any, X: Any, table: Table, sample_weight: ArrayLike | None, penalty: float
) -> Rows:
    """Find the levels of ``X``, which was read as ``table``, and return its weighted bits."""
    given = given_levels(model)
    if model.binarize is None:
        rows, levels = two_valued(table, given, list(declared_categories(X).values()))
    else:
        rows, levels = thresholded(table, model.binarize), (0, 1)
    set_levels(model, levels)
    return replace(rows, weights=read_counts(sample_weight, len(rows), X, penalty))
