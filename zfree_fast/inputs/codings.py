"""From the user's values to a discrete model's states, and back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..kernels.layout import Array
from ..messages import warn
from ..runtime.rows import Rows
from . import categories, sequences
from .levels import Levels, between_levels, in_levels, two_valued
from .missing import fill_like, fill_table, find_missing, places_of
from .tables import Table
from .units import bits, thresholded, unit_values

_FLOAT32_EXACT = 2**24


class Incomplete(NamedTuple):
    """A table with missing values."""

    rows: Rows  # with some state in each missing cell
    missing: Any  # the mask from `find_missing`
    fill: Callable[[Any, Array], Any]  # from what the user passed, and the states found, to a copy


class Coding(Protocol):
    """What one fitted model takes and gives."""

    def encode(self, table: Table, *, only_states: bool = False) -> Rows:
        """Read complete rows. Some models can also score values between their states."""

    def scored(self, table: Table) -> Rows:
        """Read rows for their energies, to which an ignored gap adds nothing."""

    def decode(self, states: Array, like: Rows | None = None) -> Array:
        """Write states as the user's values. Chains that began at some rows are ``like`` them."""

    def incomplete(self, table: Table, *, as_means: bool, only_states: bool = False) -> Incomplete:
        """Read rows with missing values, to be filled by states or else by their probabilities."""


@dataclass(frozen=True)
class BitCoding:
    """A `Coding` for two ``levels``, or for numbers and a threshold.

    With ``grey``, values between 0 and 1 pass as they are, as in scikit-learn's RBM.
    """

    levels: Levels = (0.0, 1.0)
    binarize: float | None = None
    grey: bool = False

    @property
    def _written(self) -> Levels:
        """The values for off and on: with a threshold, the whole numbers on either side of it."""
        if self.binarize is None or 0 <= self.binarize < 1:
            return self.levels
        off = math.floor(self.binarize)
        return (
            (off, off + 1)
            if abs(off) < _FLOAT32_EXACT
            else (off - abs(off) / 2, off + abs(off) / 2)
        )

    def encode(self, table: Table, *, only_states: bool = False) -> Rows:
        """Read complete rows."""
        if self.binarize is not None:
            return thresholded(table, self.binarize)
        if not self.grey:
            return two_valued(table, self.levels)[0]
        table = table.numeric()
        if only_states:
            remedy = "Only binary rows have a probability: set a threshold with binarize=."
            return bits(table, remedy)
        rows, outside = unit_values(table)
        if outside:
            warn(
                f"{table.describe(outside)}, outside the range [0, 1] that the model describes. "
                "Scale the data, as MinMaxScaler(clip=True) does, or set binarize=."
            )
        return rows

    scored = encode

    def decode(self, states: Array, like: Rows | None = None) -> Array:
        """Write bits as the levels. scikit-learn's chains are booleans."""
        if like is not None and self.grey and self._written == (0, 1):
            return states
        dtype = like.table.dtype if like and like.decode else None  # text is decoded in advance
        return in_levels(states, self._written, dtype)

    def incomplete(self, table: Table, *, as_means: bool, only_states: bool = False) -> Incomplete:
        """Read the missing values as on, for now."""
        table.refuse_times()
        levels, missing = self._written, find_missing(table)
        columns = places_of(missing)[1]
        write: Callable[[Array], Array] = partial(in_levels, levels=levels, columns=columns)
        if as_means:
            write = between_levels(levels, columns)
        filled = fill_table(table, missing, write(np.ones(len(columns), bool)))
        rows = self.encode(filled, only_states=only_states)
        return Incomplete(
            rows, missing, lambda X, found: fill_like(X, table, missing, write(found))
        )


@dataclass(frozen=True)
class CategoryCoding:
    """A `Coding` for each column's ``states``, which for sequences are an alphabet's letters."""

    states: list[Array]
    alphabet: str | None
    ignores_gaps: bool = False  # then the alphabet has none, and they are read as `MISSING`

    def encode(self, table: Table, *, only_states: bool = True) -> Rows:
        """Read complete rows. An ambiguous letter is a gap."""
        rows = self.scored(table)
        if self.ignores_gaps and table.of_letters and (rows.table == categories.MISSING).any():
            raise ValueError(
                f"Sequence {rows.table.max(axis=1).argmax()} has a gap, which is no state of a "
                "model with gaps='ignore'. Compare sequences by energy or score_samples, or impute "
                "the gaps."
            )
        return rows

    def scored(self, table: Table) -> Rows:
        """Read rows for their energies, to which an ignored gap adds nothing."""
        if not table.of_letters:
            return categories.encode_complete(table, self._states_in(table))
        coded = sequences.encode(table.values, self._letters)
        if coded.ambiguous:
            warn(coded.note())
        return Rows(coded.gapped(self._letters) - np.uint16(self.ignores_gaps))  # 0 wraps round

    @property
    def _letters(self) -> str:
        return sequences.GAP * self.ignores_gaps + str(self.alphabet)

    def decode(self, states: Array, like: Rows | None = None) -> Array:
        """Write codes as a table of categories, or as strings."""
        if self.alphabet is None:
            return categories.decode(states, np.arange(states.shape[1]), self.states)
        return sequences.strings(sequences.spell(states, self.alphabet))

    def incomplete(self, table: Table, *, as_means: bool, only_states: bool = False) -> Incomplete:
        """Read blank cells, ambiguous letters and ignored gaps as the first state for now."""
        if not table.of_letters:
            states, missing = self._states_in(table), find_missing(table)

            def fill(X: Any, found: Array) -> Any:
                values = categories.decode(found, places_of(missing)[1], states)
                return fill_like(X, table, missing, values)

            return Incomplete(categories.encode(table, states), missing, fill)
        codes = sequences.encode(table.values, self._letters).codes
        codes -= np.uint16(self.ignores_gaps) * (codes != categories.MISSING)
        codes[missing := codes == categories.MISSING] = 0

        def spell(_X: Any, found: Array) -> Array:
            codes[missing] = found
            return self.decode(codes)

        return Incomplete(Rows(codes), missing, spell)

    def _states_in(self, table: Table) -> list[Array]:
        """Return the states as a table writes them: numbers stand for places in an alphabet."""
        if self.alphabet and table.is_numeric and not any(map(str.isdigit, self.alphabet)):
            return [np.arange(len(self.alphabet))] * len(self.states)
        return self.states
