"""What the Ising estimators share: two levels, their coding, and a network of couplings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from ..data import levels as coding_of
from ..data.parameters import read_ising
from ..data.rows import Rows
from ..data.tables import Table
from ..data.units import thresholded
from ..kernels.devices import Device
from ..kernels.layout import Array
from ..models.ising import IsingModel, from_matrix
from .arguments import ArgumentError
from .binary import BinaryModel


def edge_records(
    names: list[Any], first: Array, second: Array, weight: Array, **more: Array
) -> Array:
    """Return a record for each pair of columns, the strongest first."""
    labels = np.fromiter(names, object)
    columns = {"source": labels[first], "target": labels[second], "weight": weight, **more}
    records = np.rec.fromarrays(list(columns.values()), [(n, c.dtype) for n, c in columns.items()])
    return records[np.argsort(-np.abs(weight), kind="stable")]


def column_labels(model: Any, labels: Sequence[Any] | None, width: int) -> list[Any]:
    """Return the given labels, else the names that a model was fitted with, else positions."""
    unnamed = getattr(model, "_column_numbers", None) or range(width)
    names = list(getattr(model, "feature_names_in_", unnamed) if labels is None else labels)
    if len(names) != width:
        raise ValueError(f"There are {len(names)} labels, but the model has {width} columns.")
    return names


class Pairwise(BinaryModel):
    """A `BinaryModel` with ``couplings_`` and ``fields_``, for data with any two values."""

    levels: tuple[Any, Any] | None
    couplings_: Any
    fields_: Array

    def edge_list(self, labels: Sequence[Any] | None = None) -> Array:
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

    def gibbs(self, X: Any, n_steps: int = 1) -> Array:
        """Run a Gibbs chain from each row. Each call draws new random numbers.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The starting states, coded as in `fit`.
        n_steps : int, default=1
            Sweeps, each of which resamples every column in order.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The final states, in the values ``levels_``.
        """
        chains, rows = self._gibbs(X, n_steps)
        like = rows.table.dtype if rows.decode else None  # text is decoded in advance
        return coding_of.in_levels(chains, self.levels_, like)

    def _given_levels(self) -> coding_of.Levels | None:
        if self.levels is None:
            return None
        if self.binarize is not None:
            raise ArgumentError("levels and binarize both say which values are on. Set only one.")
        return coding_of.check_levels(self.levels)

    def _set_levels(self, levels: coding_of.Levels) -> None:
        self.levels_ = levels
        self.coding_ = "spin" if coding_of.is_spin(levels) else "binary"

    def _learn_levels(self, table: Table, orders: list[list[Any]]) -> Rows:
        given = self._given_levels()
        if self.binarize is None:
            rows, levels = coding_of.two_valued(table, given, orders)
        else:
            rows, levels = thresholded(table, self.binarize), (0, 1)
        self._set_levels(levels)
        # scikit-learn keeps only names that are strings, but items are often numbered from 1.
        numbers = table.names or []
        self._column_numbers = numbers if all(type(name) is int for name in numbers) else []
        return rows

    def _levels(self) -> coding_of.Levels:
        return self.levels_

    def _decode(self, table: Table, only_bits: bool = True) -> Rows:
        if self.binarize is not None:
            return thresholded(table, self.binarize)
        return coding_of.two_valued(table, self.levels_, [])[0]

    def _energy_at_zero(self) -> float:
        if self.coding_ == "binary":
            return 0.0
        return float(np.sum(self.fields_) - np.sum(self.couplings_) / 2)  # every spin is -1

    def _arrays(self) -> tuple[Array, ...]:
        couplings, fields = self._binary_parameters()
        return fields, *(sparse.find(couplings) if sparse.issparse(couplings) else [couplings])

    def _model(self, device: Device, dtype: DTypeLike | None = None) -> IsingModel:
        return from_matrix(*self._binary_parameters(), device, dtype)

    def _binary_parameters(self) -> tuple[Any, Array]:
        couplings, fields = read_ising(self.couplings_, self.fields_)
        if self.coding_ == "spin":
            couplings, fields = 4 * couplings, 2 * (fields - couplings.sum(axis=1))
        return couplings, fields
