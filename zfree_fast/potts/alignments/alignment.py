"""Aligned sequences, with their names and numbering."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from ...inputs import sequences as coding
from ...kernels.layout import Array


@dataclass(frozen=True, eq=False, repr=False)
class Alignment(Sequence[str]):
    """Aligned sequences. It acts as a list of them, and `Potts` takes it as it is.

    ``alignment[rows]`` and ``alignment[rows, columns]`` take slices, masks or lists of places, and
    give an alignment that keeps its numbering.

    Attributes
    ----------
    sequences : list of str
        Of one length, in the letters of ``alphabet``.
    names : list of str
        The first word of each header.
    alphabet : str
        The gap and then the residues, unless another order was asked for.
    positions : ndarray of shape (n_columns,)
        Each column's residue number in the focus sequence, or 1, 2, ... if there is none.
    focus : int or None
        The focus sequence's place in ``sequences``, if it is among them.
    focus_sequence : str or None
        That sequence, which a slice keeps even if it leaves out its row.
    places : ndarray of shape (n_sequences,)
        Each sequence's place in the file, from 0.
    n_read : int
        The sequences in the file.
    notes : list of str
        What reading and filtering changed or dropped. Printing the alignment shows them.
    """

    sequences: list[str]
    names: list[str]
    alphabet: str
    positions: Array
    focus: int | None
    focus_sequence: str | None
    places: Array
    n_read: int
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.sequences)

    def __iter__(self) -> Iterator[str]:
        return iter(self.sequences)

    def __eq__(self, other: object) -> bool:
        return self.sequences == (other.sequences if isinstance(other, Alignment) else other)

    def __add__(self, other: Iterable[str]) -> list[str]:
        return [*self, *other]

    def __radd__(self, other: Iterable[str]) -> list[str]:
        return [*other, *self]

    def __getitem__(self, index: Any) -> Any:
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        if isinstance(index, Integral):
            return self.sequences[int(index)]
        if isinstance(rows, Integral):
            return self[[rows], columns].sequences[0]
        every = np.arange(len(self.positions))
        kept = np.arange(len(self))[rows]
        sites = every[columns].reshape(-1)
        texts = [self.sequences[row] for row in kept]
        texts += [self.focus_sequence] if self.focus_sequence else []
        if not len(sites):
            texts = [""] * len(texts)
        elif texts and not np.array_equal(sites, every):
            texts = coding.strings(coding.letters(texts)[:, sites]).tolist()
        found = np.flatnonzero(kept == self.focus)
        return replace(
            self,
            sequences=texts[: len(kept)],
            names=[self.names[row] for row in kept],
            positions=self.positions[sites],
            focus=int(found[0]) if len(found) else None,
            focus_sequence=texts[-1] if self.focus_sequence else None,
            places=self.places[kept],
            notes=list(self.notes),
        )

    def filter(self, *, min_coverage: float = 0.0, max_gaps: float = 1.0) -> "Alignment":
        """Return the sequences that cover enough columns, and then the columns that enough cover.

        Parameters
        ----------
        min_coverage : float, default=0.0
            The least share of the columns at which a sequence has a residue. The focus is kept.
        max_gaps : float, default=1.0
            The greatest share of the remaining sequences that have a gap in a column.
        """
        for name, share in ("min_coverage", min_coverage), ("max_gaps", max_gaps):
            if not (isinstance(share, Real) and 0 <= share <= 1):
                raise ValueError(f"{name} must be a share from 0 to 1, not {share!r}.")
        gaps = coding.letters(self.sequences) == ord(coding.gap_of(self.alphabet) or "\0")
        rows = ((~gaps).mean(axis=1) >= min_coverage) | (np.arange(len(self)) == self.focus)
        if not (rows.any() and (columns := gaps[rows].mean(axis=0) <= max_gaps).any()):
            raise ValueError("The filter leaves nothing. Lower min_coverage, or raise max_gaps.")
        kept: Alignment = self[rows, columns]
        kept.notes.append(
            f"Filtered out {(~rows).sum()} sequence(s) and {(~columns).sum()} column(s)."
        )
        return kept

    def __repr__(self) -> str:
        size = f"{len(self)} sequences of {len(self.positions)} columns, in {self.alphabet!r}"
        return "\n  ".join([f"Alignment: {size}", *self.notes])
