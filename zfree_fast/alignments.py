"""Reading multiple sequence alignments from files."""

import gzip
import importlib.util
import io
import os
import re
import string
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from .data import sequences as coding
from .kernels.layout import Array

_INSERTIONS = str.maketrans("", "", string.ascii_lowercase + ".")
_REGION = re.compile(r"/(\d+)-\d+$")
_ANNOTATION = re.compile(r"(ss|sa|aa)_(dssp|pred|conf)")  # HH-suite's records that are no sequences


@dataclass(frozen=True, eq=False, repr=False)
class Alignment(Sequence[str]):
    """Aligned sequences. It acts as a list of them, and `Potts` takes it is.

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
        The focus sequence's place in ``sequences``.
    notes : list of str
        What reading changed or dropped. Printing the alignment shows them.
    """

    sequences: list[str]
    names: list[str]
    alphabet: str
    positions: Array
    focus: int | None = None
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.sequences)

    def __getitem__(self, index: Any) -> Any:
        return self.sequences[index]

    def __repr__(self) -> str:
        size = f"{len(self)} sequences of {len(self.positions)} columns, in {self.alphabet!r}"
        return "\n  ".join([f"Alignment: {size}", *self.notes])


def _text(path: Path) -> str:
    """Return a file's text without indents, tabs or FASTA's comments, which Biopython keeps."""
    data = path.read_bytes()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (EOFError, OSError, zlib.error) as error:
        raise ValueError(f"The compressed file is damaged or cut short ({error}).") from error
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace")
    text = "".join(line.lstrip(" \t") for line in lines if line[0] != ";").replace("\t", " ")
    return text.strip(string.whitespace + "\0")  # MMseqs2 ends its A3M files with a zero byte


def _fasta(text: str, notes: list[str]) -> tuple[list[str], list[str]]:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    before = re.split("^>", text, maxsplit=1, flags=re.MULTILINE)[0]
    if before == text or "\0" in before:
        raise ValueError(
            "No line starts with '>', and the first is not '# STOCKHOLM 1.0'. The file must be "
            "FASTA, A2M, A3M or Stockholm, as UTF-8 text, plain or gzipped."
        )
    if before:
        notes.append(f"Ignored {len(before.splitlines())} line(s) before the first header.")
    found = [(title.split() or [""], each) for title, each in SimpleFastaParser(io.StringIO(text))]
    records = [(title[0], each) for title, each in found if not _ANNOTATION.fullmatch(title[0])]
    if not records:
        raise ValueError("The file has annotations, but no sequences.")
    if len(records) < len(found):
        notes.append(f"Dropped {len(found) - len(records)} record(s) of structure annotation.")
    return [name for name, _ in records], [each for _, each in records]


def _stockholm(text: str) -> tuple[list[str], list[str], str | None]:
    """Return the names, the sequences, and the line that marks the match columns."""
    from Bio.AlignIO.StockholmIO import StockholmIterator

    if len(re.findall("^# STOCKHOLM", text, re.MULTILINE)) > 1:
        raise ValueError("The file holds several alignments. Split it at each '//' line.")
    parser = StockholmIterator(io.StringIO(text))
    try:
        found = next(parser, None)
    except (AssertionError, TypeError, ValueError) as error:
        if rows := getattr(parser, "sequences", None):  # its own message names no sequence
            coding.check_lengths(list(rows.values()), list(rows))
        reason = str(error) or "there is text after the '//' line"
        raise ValueError(f"The file is not valid Stockholm: {reason}.") from error
    if found is None:
        raise ValueError("The file has a Stockholm header, but no sequences.")
    reference = found.column_annotations.get("reference_annotation")
    return [each.id for each in found], [str(each.seq) for each in found], reference


def _inserted_columns(points: Array, stockholm: bool) -> Array | None:
    """Return the columns of lower-case letters and dots, or None if they hold anything else."""
    inserted = (_between(points, "az") | (points == ord("."))).any(axis=0)
    own = points[:, inserted]
    dashes = not stockholm and (own == ord("-")).any()  # Biopython reads Stockholm's dots as dashes
    return None if dashes or _between(own, "AZ").any() else inserted


def _between(points: Array, ends: str) -> Array:
    return (points >= ord(ends[0])) & (points <= ord(ends[1]))


def _as_a3m(sequences: list[str], reference: str | None, kind: str, notes: list[str]) -> list[str]:
    """Return the sequences with insertions, and nothing else, in lower case or as dots."""
    cased, even = any(each != each.lower() for each in sequences), coding.are_even(sequences)
    if cased and (kind == ".a3m" or not even):
        return sequences
    inserted = None
    if reference is not None:
        inserted = np.array([mark in ".-_~" for mark in reference[: len(sequences[0])]])
    elif cased:
        inserted = _inserted_columns(coding.letters(sequences), kind == "stockholm")
    if inserted is None and cased and kind == ".a2m":
        return sequences
    capitals = [each.upper().replace(".", "-") for each in sequences]
    if inserted is None:
        if count := sum(each != each.upper() for each in sequences):
            notes.append(f"Read the lower-case letters of {count} sequence(s) as capitals.")
        return capitals
    points = coding.letters(capitals)
    own = points[:, inserted]
    points[:, inserted] = np.where(_between(own, "AZ"), own + (ord("a") - ord("A")), ord("."))
    return coding.strings(points).tolist()


def _find(focus: str | int, names: list[str]) -> int:
    """Return the first sequence with that place or name, or else with that part in its name."""
    if isinstance(focus, Integral) and -len(names) <= int(focus) < len(names):
        return int(focus) % len(names)
    if focus in names:
        return names.index(str(focus))
    for row, name in enumerate(names):
        stem = _REGION.sub("", name)
        if focus in (stem, *stem.split("|")):
            return row
    raise ValueError(
        f"focus={focus!r} is neither the name nor the place of one of the {len(names)} sequences. "
        f"The first names are {names[:3]}."
    )


def _residue_numbers(name: str, sequence: str) -> Array:
    """Return the number of a sequence's residue in each match column, or -1 for a gap."""
    region = _REGION.search(name)
    present = np.array([letter not in "-.~" for letter in sequence])
    numbers = np.where(present, np.cumsum(present) + (int(region[1]) - 1 if region else 0), -1)
    return numbers[[bool(letter.translate(_INSERTIONS)) for letter in sequence]]


def _read(path: Path, focus: str | int | None, alphabet: str | None) -> Alignment:
    text, notes = _text(path), list[str]()
    if not text:
        raise ValueError("The file is empty.")
    if text.startswith("# STOCKHOLM"):
        kind, (names, found, reference) = "stockholm", _stockholm(text)
    else:
        kind, reference = Path(path.name.lower().removesuffix(".gz")).suffix, None
        names, found = _fasta(text, notes)
    given = coding.without_stops(found)
    if count := sum(a != b for a, b in zip(given, found, strict=True)):
        notes.append(f"Removed the trailing * of {count} sequence(s).")
    whole = _as_a3m(given, reference, kind, notes)
    points = coding.letters([each.translate(_INSERTIONS) for each in whole], names)
    if count := sum(len(each) - each.count(".") for each in whole) - points.size:
        notes.append(f"Removed {count} inserted residue(s).")
    row, positions = None, np.arange(1, points.shape[1] + 1)
    if focus is not None:
        row = _find(focus, names)
        positions = _residue_numbers(names[row], whole[row])
        points, gaps = points[:, positions >= 0], np.count_nonzero(positions < 0)
        if not points.size:
            raise ValueError(f"The focus sequence {names[row]!r} has only gaps.")
        positions = positions[positions >= 0]
        dropped = f", and dropped the {gaps} column(s) of its gaps" if gaps else ""
        notes.append(f"Focused on {names[row]}{dropped}.")
    alphabet = alphabet or coding.recognise(points)
    coded = coding.encode(points, alphabet, names)
    spelled = coding.spell(coded.gapped(alphabet), alphabet)
    if count := int((_between(spelled, "TU") & (spelled != points)).sum()):
        notes.append(f"Read T and U as one base, which changed {count} letter(s).")
    if coded.ambiguous:
        notes.append(coded.note())
        warnings.warn(f"{path}: {coded.note()}", stacklevel=3)
    return Alignment(coding.strings(spelled).tolist(), names, alphabet, positions, row, notes)


def read_alignment(
    path: str | os.PathLike[str], focus: str | int | None = None, *, alphabet: str | None = None
) -> Alignment:
    """Read a FASTA, A2M, A3M or Stockholm file, plain or gzipped. It needs the ``bio`` extra.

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

    Returns
    -------
    Alignment
        It acts as a list of strings, and has the attributes ``sequences``, ``names``, ``alphabet``,
        ``positions``, ``focus``, and ``notes`` on what was changed or dropped.
    """
    if not importlib.util.find_spec("Bio"):
        raise ImportError("read_alignment needs Biopython: pip install '.[bio]'.")
    letters = None if alphabet is None else coding.check_alphabet(alphabet)
    try:
        return _read(Path(path), focus, letters)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
