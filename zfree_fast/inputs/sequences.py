"""Aligned sequences as codes. A letter that is not in the alphabet, such as X, is read as a gap."""

import os
import string
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..kernels.layout import Array
from .categories import MISSING

PROTEIN, RNA, DNA = "-ACDEFGHIKLMNPQRSTVWY", "-ACGU", "-ACGT"
GAP = "-"
_AMBIGUOUS = string.ascii_uppercase + "?*"
# Sequences are RNA or DNA if at least this share of their residues are nucleotides.
_NUCLEOTIDE_SHARE = 0.9
_COUNTED_CELLS = 1 << 16  # NumPy widens what it counts, and a copy of so many stays in cache.


def gap_of(alphabet: str) -> str:
    """Return an alphabet's gap, which is a dash or else a dot, or "" if it has none."""
    return next((letter for letter in (GAP, ".") if letter in alphabet), "")


class Coded(NamedTuple):
    """Codes, with `MISSING` for each ambiguous letter, and a count of those letters."""

    codes: Array
    ambiguous: Counter[str]

    def gapped(self, alphabet: str) -> Array:
        """Return the codes with gaps for the ambiguous letters."""
        if not self.ambiguous:
            return self.codes
        return np.where(
            self.codes == MISSING, np.uint16(alphabet.index(gap_of(alphabet))), self.codes
        )

    def note(self) -> str:
        """Say what `gapped` changes."""
        counts = ", ".join(f"{count} {letter}" for letter, count in self.ambiguous.most_common())
        rows = np.count_nonzero((self.codes == MISSING).any(axis=1))
        total = self.ambiguous.total()
        return f"Read {total} ambiguous letter(s) in {rows} sequence(s) as gaps: {counts}."


def as_sequences(X: Any) -> list[str] | None:
    """Return a collection of strings or of Biopython's records as strings, and None for a table."""
    if isinstance(X, str | bytes | os.PathLike):
        raise ValueError(
            "X is one string, but it must be a list of aligned sequences, or a table. "
            "For a file, pass zfree_fast.read_alignment(path)."
        )
    if isinstance(X, Mapping) and not sparse.issparse(X):  # its keys would pass for sequences
        raise ValueError(
            "X is a mapping. Pass list(X.values()) if it holds sequences, or a DataFrame of it if "
            "it holds columns."
        )
    if isinstance(X, Iterator):
        raise ValueError("X is an iterator, which can be read only once. Pass list(X).")
    if getattr(X, "ndim", 1) != 1 or not isinstance(X, Sized) or not np.iterable(X):
        return None
    if not len(X):
        raise ValueError("X has no rows: found 0 sample(s). Pass at least one sequence or row.")
    if not _is_text(next(iter(X))):
        return None
    for row, each in enumerate(X):
        if not _is_text(each):
            raise ValueError(f"Sequence {row} is {each!r}, not a string. Correct it or drop it.")
    texts = (each.decode() if isinstance(each, bytes) else getattr(each, "seq", each) for each in X)
    return without_stops([str(text).strip() for text in texts])


def _is_text(value: Any) -> bool:
    return hasattr(getattr(value, "seq", value), "upper")


def are_even(sequences: Sequence[str]) -> bool:
    """Return whether all the sequences have one length."""
    return len(set(map(len, sequences))) == 1


def without_stops(sequences: list[str]) -> list[str]:
    """Remove each trailing ``*``, unless it fills a column that other sequences use."""
    trimmed = [each.removesuffix("*") for each in sequences]
    return sequences if are_even(sequences) and not are_even(trimmed) else trimmed


def _name(row: int, names: Sequence[str] | None) -> str:
    return str(row) if names is None else f"{names[row]!r} (number {row + 1})"


def check_lengths(sequences: Sequence[str], names: Sequence[str] | None) -> None:
    """Name the first sequence whose length is not the commonest."""
    lengths = list(map(len, sequences))
    usual = Counter(lengths).most_common(1)[0][0]
    for row, length in enumerate(lengths):
        if length != usual:
            raise ValueError(
                f"Sequence {_name(row, names)} has {length} columns, but sequence "
                f"{_name(lengths.index(usual), names)} has {usual}. Aligned sequences all have one "
                "length: align them first, or drop that sequence."
            )
    if not usual:
        raise ValueError("The sequences are empty, so there are no columns to model.")


def letters(sequences: Sequence[str], names: Sequence[str] | None = None) -> Array:
    """Return sequences of one length as a matrix of code points."""
    check_lengths(sequences, names)
    return np.array(sequences, str).view(np.uint32).reshape(len(sequences), -1)


def strings(points: Array) -> Array:
    """Return a matrix of code points as an array of strings."""
    return np.ascontiguousarray(points, np.uint32).view(f"U{points.shape[1]}")[:, 0]


def spell(codes: Array, alphabet: str) -> Array:
    """Return the code points of some codes."""
    return letters([alphabet])[0][codes.astype(np.intp)]


def _counts(points: Array) -> Counter[str]:
    cells, size = points.ravel(), int(points.max(initial=0)) + 1
    counts = np.zeros(size, np.int64)
    for start in range(0, len(cells), _COUNTED_CELLS):
        counts += np.bincount(cells[start : start + _COUNTED_CELLS], minlength=size)
    return Counter({chr(point): int(counts[point]) for point in np.flatnonzero(counts)})


def recognise(points: Array) -> str:
    """Return the alphabet of protein, RNA or DNA, whichever the letters suggest."""
    counts = Counter[str]()
    for letter, count in _counts(points).items():
        counts[letter.upper()] += count * letter.isalpha()
    bases = sum(counts[letter] for letter in "ACGTUN")
    if bases < _NUCLEOTIDE_SHARE * (counts.total() - counts["X"]) or counts["N"] >= bases / 2:
        return PROTEIN
    return RNA if counts["U"] > counts["T"] else DNA


def _codes(alphabet: str) -> dict[str, int]:
    """Return the code of each capital or mark that can be read, with `MISSING` if ambiguous."""
    gap = gap_of(alphabet)
    code_of = (
        dict.fromkeys(_AMBIGUOUS, MISSING) | dict.fromkeys("-.~", alphabet.index(gap))
        if gap
        else {}
    )
    if set(alphabet) - {gap} | {GAP} in (set(RNA), set(DNA)):
        code_of |= dict.fromkeys("TU", alphabet.replace("U", "T").index("T"))
    return code_of | {letter.upper(): code for code, letter in enumerate(alphabet)}


def known_letters(alphabet: str) -> set[str]:
    """Return every letter, in either case, that is neither ambiguous nor refused."""
    capitals = {letter for letter, code in _codes(alphabet).items() if code != MISSING}
    return capitals | {letter.lower() for letter in capitals} | {"."}


def encode(points: Array, alphabet: str, names: Sequence[str] | None = None) -> Coded:
    """Return each letter's place in the alphabet. Case matters only if the alphabet has both."""
    code_of, own = _codes(alphabet), {letter: code for code, letter in enumerate(alphabet)}
    table = np.zeros(points.max() + 1, np.uint16)
    ambiguous = Counter[str]()
    for letter, count in _counts(points).items():
        code = own.get(letter, code_of.get(letter.upper()))
        if code is None:
            row, column = np.argwhere(points == ord(letter))[0]
            raise ValueError(
                f"Sequence {_name(row, names)} has {letter!r} at position {column + 1}, which is "
                f"not in the alphabet {alphabet!r}. Correct it, or set alphabet=."
            )
        table[ord(letter)] = code
        if code == MISSING:
            ambiguous[letter.upper()] += count
    return Coded(table[points], ambiguous)


def check_alphabet(alphabet: Any) -> str:
    """Return the letters that an ``alphabet`` argument stands for."""
    if not isinstance(alphabet, str):
        raise ValueError(f"alphabet must be a string of letters, not {alphabet!r}.")
    alphabet = {"protein": PROTEIN, "rna": RNA, "dna": DNA}.get(alphabet.lower(), alphabet)
    if not 0 < len(set(alphabet)) == len(alphabet):
        raise ValueError(
            f"alphabet must be 'protein', 'rna', 'dna' or distinct letters, not {alphabet!r}."
        )
    return alphabet
