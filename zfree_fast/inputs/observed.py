"""Tables in which some values are missing, as `fit` reads them.

Each missing cell first gets its column's commonest value, so that the readers of complete tables
can find the levels and check the values. A fit then draws its own, in `mcmc.missing.stochastic_em`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..kernels.layout import Array
from ..messages import listing, warn
from ..runtime.memory import require_memory
from ..runtime.rows import Rows, dense
from .missing import fill_table, missing_if_any
from .pairs import unidentified
from .tables import Table

# A table with missing values is held whole, at about this many bytes for each cell.
_CELL_BYTES = 24


@dataclass(frozen=True)
class IncompleteRows:
    """Decoded rows of positive weight, none blank. ``values`` mean nothing where ``missing``."""

    values: Array
    missing: Array
    weights: Array

    def unidentified(self, pairs: Array | None = None) -> Array:
        """Return those of some pairs, or of all, whose link these rows cannot identify."""
        if pairs is None:
            pairs = np.column_stack(np.triu_indices(self.values.shape[1], 1))
        return unidentified(self.values, self.missing, pairs)

    def pair_counts(self) -> Array:
        """Return the weight of the rows that observe each pair, or 0 if it is `unidentified`."""
        observed, (first, second) = ~self.missing * 1.0, self.unidentified().T
        counts = observed.T * self.weights @ observed
        counts[first, second] = counts[second, first] = 0
        return counts


def name_unidentified(
    table: Table, data: Rows | IncompleteRows, pairs: Array | None = None
) -> Array:
    """Warn of the pairs whose link the rows cannot identify, and return them."""
    found = np.empty((0, 2), int) if isinstance(data, Rows) else data.unidentified(pairs)
    if len(found):
        names = [f"{table.name(i)} and {table.name(j)}" for i, j in found[:10]]
        warn(
            "Some columns of X are never observed together, or only while one of them has a single "
            f"value: {listing(names, len(found))}. The rows say nothing of such a pair's link, "
            "which is fixed at zero."
        )
    return found


class Observed(NamedTuple):
    """A complete table that stands in for a user's, and the mask of any missing cells."""

    table: Table
    missing: Array | None

    @property
    def n_incomplete(self) -> int:
        """The number of rows with missing values."""
        return 0 if self.missing is None else int(self.missing.any(axis=1).sum())

    def weights(self, given: Array | None) -> Array:
        """Return each row's weight, or 0 if it is blank."""
        weights = np.ones(self.table.values.shape[0]) if given is None else given
        return weights if self.missing is None else weights * ~self.missing.all(axis=1)

    def marked(self, rows: Rows, code: int) -> Rows:
        """Return the stand-in's decoded rows, with a code in each missing cell."""
        if self.missing is None:
            return rows
        values = rows.take(slice(None))
        return Rows(np.where(self.missing, values.dtype.type(code), values), rows.weights)

    def counted(self, rows: Rows) -> Rows | IncompleteRows:
        """Return the stand-in's decoded rows without the blank ones, and with any mask."""
        if self.missing is None:
            return rows
        kept = np.flatnonzero(weights := self.weights(rows.weights))
        _require_observed(self.table, self.missing[kept])
        if self.missing[kept].any():
            return IncompleteRows(rows.take(kept), self.missing[kept], weights[kept])
        return Rows(rows.take(kept), None if rows.weights is None else weights[kept])


def _require_observed(table: Table, missing: Array) -> None:
    if len(empty := np.flatnonzero(missing.all(axis=0))):
        raise ValueError(
            f"Some columns of X have only missing values (NaN): {table.listing(empty)}. Drop them."
        )


def _commonest(cells: Array) -> Array:
    values, counts = np.unique(cells, return_counts=True)
    return values[counts.argmax()]


def read_observed(table: Table) -> Observed:
    """Find a table's missing cells."""
    if (missing := missing_if_any(table)) is not None:
        work = f"Fitting {missing.shape[0]:,} x {missing.shape[1]:,} cells with missing values"
        require_memory(_CELL_BYTES * missing.shape[0] * missing.shape[1], work, "Use fewer rows.")
        if table.is_numeric:
            table = Table(dense(table.values, slice(None)), table.names)
        _require_observed(table, missing := dense(missing, slice(None)))
        cells = table.values if table.is_numeric else table.values.codes
        usual = np.zeros(missing.shape[1], cells.dtype)
        for column in np.flatnonzero(missing.any(axis=0)):
            usual[column] = _commonest(cells[~missing[:, column], column])
        usual = usual if table.is_numeric else table.values.distinct[usual]
        table = fill_table(table, missing, np.broadcast_to(usual, missing.shape)[missing])
    return Observed(table, missing)
