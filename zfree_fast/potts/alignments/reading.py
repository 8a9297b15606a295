"""Reading multiple sequence alignments from files."""

import os
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...inputs import sequences as coding
from ...kernels.layout import Array
from ...messages import warn
from .alignment import Alignment
from .focus import find_focus, number_residues, region
from .insertions import INSERTIONS, as_a3m, between
from .records import read_records


class Family(NamedTuple):
    """An alignment, with what a report on its file needs."""

    alignment: Alignment
    ambiguous: Array  # a mask of the sequences that had a letter outside the alphabet
    n_columns: int  # before any was dropped
    region_start: int


def _focus_columns(
    name: str, row: str, sequence: str | None, doubts: list[str]
) -> tuple[Array, Array]:
    """Return a mask of the match columns where a row has a residue, and their numbers."""
    present = np.array([letter not in "-.~" for letter in row])
    matches = np.array([bool(letter.translate(INSERTIONS)) for letter in row])
    if not present[matches].any():
        raise ValueError(f"The focus sequence {name!r} has only gaps.")
    numbers = number_residues(name, "".join(compress(row, present)), sequence, doubts)
    return present[matches], numbers[matches[present]]


def _read(
    path: Path, focus: str | int | None, alphabet: str | None, sequence: str | None, like_plmc: bool
) -> Family:
    notes: list[str] = []
    doubts: list[str] = []  # These are warnings as well as notes.
    records = read_records(path, notes)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    names, given = records.names, coding.without_stops(records.sequences)
    if count := sum(a != b for a, b in zip(given, records.sequences, strict=True)):
        notes.append(f"Removed the trailing * of {count} sequence(s).")
    whole = as_a3m(records._replace(sequences=given), suffix, "." in (alphabet or ""), notes)
    is_padded = coding.are_even(whole) and suffix != ".a3m"
    if like_plmc and focus is None and is_padded:
        whole = [each.upper().replace(".", "-") for each in whole]
    points = coding.letters("\n".join(whole).translate(INSERTIONS).split("\n"), names)
    if count := sum(len(each) - each.count(".") for each in whole) - points.size:
        notes.append(f"Removed {count} inserted residue(s).")
    row, positions = None, np.arange(1, points.shape[1] + 1)
    n_columns = len(whole[0]) if is_padded else points.shape[1]
    if focus is not None:
        row = find_focus(focus, names, like_plmc, doubts)
        kept, positions = _focus_columns(names[row], whole[row], sequence, doubts)
        points, gaps = points[:, kept], np.count_nonzero(~kept)
        dropped = f", and dropped the {gaps} column(s) of its gaps" if gaps else ""
        notes.append(f"Focused on {names[row]}{dropped}.")
    alphabet = alphabet or coding.recognise(points)
    known = coding.known_letters(alphabet)
    ambiguous = np.array([not known.issuperset(each) for each in whole])
    coded = coding.encode(points, alphabet, names)
    spelled = coding.spell(coded.gapped(alphabet), alphabet)
    if count := int((between(spelled, "TU") & (spelled != points)).sum()):
        notes.append(f"Read T and U as one base, which changed {count} letter(s).")
    if coded.ambiguous and not like_plmc:
        doubts.append(coded.note())
    for doubt in doubts:
        warn(f"{path}: {doubt}")
    sequences = coding.strings(spelled).tolist()
    alignment = Alignment(
        sequences,
        names,
        alphabet,
        positions,
        focus=row,
        focus_sequence=None if row is None else sequences[row],
        places=np.arange(len(sequences)),
        n_read=len(sequences),
        notes=notes + doubts,
    )
    region_start = 1 if row is None else region(names[row])[0]
    return Family(alignment, ambiguous, n_columns, region_start)


def read_family(
    path: str | os.PathLike[str],
    focus: str | int | None,
    alphabet: str | None,
    sequence: str | None,
    *,
    like_plmc: bool,
) -> Family:
    """Read an alignment's file, and keep what a report on it needs.

    With ``like_plmc``, a prefix of its name finds the focus, and with no focus every column stays.
    """
    letters = None if alphabet is None else coding.check_alphabet(alphabet)
    if sequence is not None and focus is None:
        raise ValueError("A sequence numbers the focus's residues, so name a focus too.")
    try:
        return _read(Path(path), focus, letters, sequence and str(sequence), like_plmc)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_alignment(
    path: str | os.PathLike[str],
    focus: str | int | None = None,
    *,
    alphabet: str | None = None,
    sequence: str | None = None,
) -> Alignment:
    """Read a FASTA, A2M, A3M or Stockholm file, or one with a sequence a line, plain or gzipped.

    Insertions are removed, and no sequence is dropped. Ambiguous letters, such as X, B, or N in
    RNA, are read as gaps and counted in a warning.

    Parameters
    ----------
    path : str or path-like
        The file.
    focus : str or int, optional
        A sequence's name, with or without its ``/start-end``, or its place from 0. Only the columns
        where it has a residue are kept, and they are numbered as its residues are.
    alphabet : str, optional
        ``"protein"``, ``"rna"``, ``"dna"``, or the letters in order. The default is RNA or DNA if
        90% of the residues are A, C, G, T, U or N, and protein otherwise.
    sequence : str, optional
        The focus's whole sequence, or that of its ``/start-end``. It numbers the residues if the
        file has left some out, as one of only Pfam's match columns has.

    Returns
    -------
    Alignment
        It acts as a list of strings, and has the attributes ``sequences``, ``names``, ``alphabet``,
        ``positions``, ``focus``, and ``notes`` on what was changed or dropped. Its slices and its
        ``filter`` keep the numbering.
    """
    return read_family(path, focus, alphabet, sequence, like_plmc=False).alignment
