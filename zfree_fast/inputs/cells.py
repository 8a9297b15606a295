"""The one rule for what a cell means: nothing, a number, or text.

`meaning` is the rule, and three keys of a distinct value say when two cells are equal: as
categories if they mean the same, as levels (`folded`) whatever their case too, and as ids only if
they are also written alike. Each key is None for a missing value.
"""

import datetime
import math
import re
import unicodedata
from collections.abc import Hashable
from numbers import Integral, Real
from typing import Any

import numpy as np

EXACT = 2**53  # from here on, a float cannot tell neighbouring integers apart
TIMES = np.datetime64, np.timedelta64, datetime.date, datetime.timedelta

# Narrower than what `float` takes, which would make numbers of "1_12" and of the name "Nan".
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)
_INTEGER = re.compile(r"[+-]?\d{1,308}")
_BLANKS = "", "nan", "NaN", "NAN"
_AMBIGUOUS = re.compile(r"NA|N/A|n/a|<NA>|NULL|null|NaT|\\N|#(N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?)")
_FULL_WIDTH = {0xFEE0 + ord(sign): sign for sign in "+-.0123456789"}  # as East Asian keyboards type
_BOOLEANS = {"false": 0.0, "true": 1.0}


def meaning(value: Any) -> float | str:
    """Return a cell's number, NaN if it is blank, or else its text without surrounding spaces.

    A number is a float, unless it is an integer that a float would round.
    """
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        text = str(value).strip()
        if text in _BLANKS:
            return math.nan
        if not text.isascii():
            text = unicodedata.normalize("NFC", text).translate(_FULL_WIDTH)
        if not _NUMBER.fullmatch(text):
            return _BOOLEANS.get(text.casefold(), text)
        value = int(text) if _INTEGER.fullmatch(text) else float(text)
    if isinstance(value, np.datetime64 | np.timedelta64):  # NumPy counts the second as an integer
        if np.isnat(value):
            return math.nan
        raise TypeError(f"{value!r} is a time, and not a number.")
    if isinstance(value, int | np.integer) and abs(int(value)) >= EXACT:
        return int(value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return math.nan
    return float(value)


def may_be_missing(value: Any) -> bool:
    """Return whether a cell is text that some program writes for a blank. NA is also Namibia."""
    return isinstance(value, str) and bool(_AMBIGUOUS.fullmatch(value.strip()))


def as_category(value: Any) -> Any:
    """Return a cell's `meaning`, or None if it is blank. AA and aa may well be two genotypes."""
    try:
        said = meaning(value)
    except TypeError:
        if isinstance(value, Hashable):  # such as a pandas interval
            return value
        raise
    return said if said == said else None


def folded(value: Any) -> Any:
    """Return a cell as a level or a missing-value code, for which "Yes" and "yes" are one."""
    said = as_category(value)
    return said.casefold() if isinstance(said, str) else said


def as_id(value: Any) -> int | str | None:
    """Return a cell's id, or None if it is missing. "007", " 7" and "nan" are tokens like any."""
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        is_number = _INTEGER.fullmatch(value) and str(int(value)) == value
        return int(value) if is_number else str(value) or None
    if isinstance(value, Integral | np.bool_) and not isinstance(value, np.timedelta64):
        return int(value)
    if as_category(value) is None:
        return None
    bits = np.finfo(value.dtype).nmant + 1 if isinstance(value, np.floating) else 53
    is_real = isinstance(value, Real) and not isinstance(value, np.timedelta64)
    if is_real and abs(float(value)) < min(EXACT, 2**bits) and not value % 1:
        return int(float(value))
    raise ValueError(f"{value!r}")
