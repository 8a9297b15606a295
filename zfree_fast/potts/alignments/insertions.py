"""Telling an alignment's insertions from its gaps.

A2M and A3M write an insertion in lower case. A2M pads the other rows with dots, and A3M does not.
But some programs pad with dashes, write gaps as dots, or use lower case to mask. So the columns
decide wherever the rows line up: a dot that shares one with a capital is a gap.
"""

import string

import numpy as np

from ...inputs import sequences as coding
from ...kernels.layout import Array
from .records import Records

INSERTIONS = str.maketrans("", "", string.ascii_lowercase + ".")
_LOWER_CASE = str.maketrans("", "", string.ascii_lowercase)
_DOT = ord(".")


def between(points: Array, ends: str) -> Array:
    """Return a mask of the code points from one letter to another."""
    return (points >= ord(ends[0])) & (points <= ord(ends[1]))


def _unpadded(sequences: list[str]) -> list[str]:
    """Return rows whose insertions do not line up, with dashes for any dots that are gaps."""
    matches = [each.translate(_LOWER_CASE) for each in sequences]
    if not coding.are_even(matches):
        padding = coding.are_even([each.replace(".", "") for each in matches])
        are_gaps = matches == sequences and not padding  # so that the error has the true lengths
    else:
        dots = coding.letters(matches) == _DOT
        are_gaps = bool((dots.any(axis=0) & ~dots.all(axis=0)).any())
    return [each.replace(".", "-") for each in sequences] if are_gaps else sequences


def _marked(sequences: list[str], inserted: Array) -> list[str]:
    """Return the sequences with lower case and dots in the ``inserted`` columns alone."""
    points = coding.letters([each.upper().replace(".", "-") for each in sequences])
    own = points[:, inserted]
    points[:, inserted] = np.where(between(own, "AZ"), own + (ord("a") - ord("A")), _DOT)
    return coding.strings(points).tolist()


def as_a3m(records: Records, suffix: str, dots_are_gaps: bool, notes: list[str]) -> list[str]:
    """Return the sequences with insertions, and nothing else, in lower case or as dots."""
    names, sequences, reference = records
    if not any(each != each.lower() for each in sequences):  # with no capitals, case means nothing
        if any(each != each.upper() for each in sequences):
            notes.append("Read the lower-case letters as capitals.")
        sequences = [each.upper().replace(".", "-") for each in sequences]
    if reference is not None:
        marks = reference[: len(sequences[0])]  # a stop may have been removed
        coding.check_lengths([*sequences, marks], [*names, "#=GC RF"])
        return _marked(sequences, np.array([mark in ".-_~" for mark in marks]))
    if not coding.are_even(sequences) or not sequences[0]:
        return _unpadded(sequences)
    points = coding.letters(sequences)
    lower, upper = (between(points, ends).any(axis=0) for ends in ("az", "AZ"))
    dots = points == _DOT
    mixed = bool((lower & upper).any())
    if (suffix == ".a3m" and not dots.any()) or (mixed and suffix in (".a2m", ".a3m")):
        return _unpadded(sequences)
    if mixed:
        count = sum(each != each.upper() for each in sequences)
        notes.append(f"Read the lower-case letters of {count} sequence(s) as capitals.")
        return _marked(sequences, np.zeros_like(lower))
    dots_are_gaps |= not lower.any() and bool((dots.any(axis=0) & upper).any())
    return _marked(sequences, lower | (dots.all(axis=0) & (not dots_are_gaps)))
