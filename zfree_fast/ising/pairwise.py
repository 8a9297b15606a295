"""What `Ising` and `IsingLasso` share: two levels, and ``couplings_`` and ``fields_`` for them."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ..energy.states import Bits
from ..inputs.codings import BitCoding
from ..inputs.frames import declared_categories
from ..inputs.levels import Levels, check_levels, is_spin, two_valued
from ..inputs.observed import Observed
from ..inputs.units import thresholded
from ..inputs.weights import read_counts
from ..mcmc.distribution import Distribution
from ..messages import ArgumentError
from ..runtime.rows import Rows
from ..runtime.threads import Threads
from .model import from_matrix
from .parameters import read_ising


def network(self: Any) -> Any:
    """Return the checked couplings, dense or sparse."""
    return read_ising(self.couplings_, self.fields_)[0]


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
        marginals=getattr(self, "_marginals", ()),
        centres=getattr(self, "_centres", ()),
        offset=offset,
    )


def given_levels(model: Any) -> Levels | None:
    """Return an estimator's ``levels`` argument, checked."""
    if model.levels is not None and model.binarize is not None:
        raise ArgumentError("levels and binarize both say which values are on. Set only one.")
    return None if model.levels is None else check_levels(model._one_row(model.levels, "levels"))


def set_levels(model: Any, levels: Levels) -> None:
    """Set an estimator's ``levels_`` and ``coding_``."""
    model.levels_, model.coding_ = levels, "spin" if is_spin(levels) else "binary"


def read_bits(
    model: Any, X: Any, sample_weight: ArrayLike | None, penalty: float
) -> tuple[Observed, Rows]:
    """Find the levels of ``X``, and return its observed values and its weighted bits."""
    observed = model._observed(X, are_declared=model.levels is not None)
    if (given := given_levels(model)) or model.binarize is None:
        rows, levels = two_valued(observed.table, given, declared_categories(X))
    else:
        rows, levels = thresholded(observed.table, model.binarize), (0, 1)
    set_levels(model, levels)
    weights = read_counts(sample_weight, len(rows), X, penalty)
    return observed, replace(rows, weights=weights)
