"""Add a column of scores to a table of mutants.

The table is read as text and written as it was. But a spreadsheet would run a cell such as
``=A1+1``, so one that looks like a formula gets the apostrophe that marks text there.
"""

import csv
import io
import math
import re
from argparse import ArgumentParser, Namespace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ..messages import warn
from ..potts.mutants import is_mutant
from .common import MODEL_HELP, check_outputs, output, read_model

_FORMULA = re.compile(r"\s*(=|[-+@].*[A-Za-z(])", re.DOTALL)
_NUMBER = re.compile(r"\s*[-+]([\d.,]+(e[-+]?\d+)?|inf(inity)?|nan)\s*", re.IGNORECASE)
_USUAL_NAMES = "mutant", "mutants", "mutation", "mutations", "variant"


def describe(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("table", metavar="CSV", help="with a header; separated by commas, semicolons or tabs")
    add("-o", "--output", metavar="FILE", help="the default is the standard output")
    add("--column", help="the column of names such as H24A (default: 'mutant', or the first such)")
    add("--name", default="score", help="the new column's name (default: score)")


class _Table(NamedTuple):
    comments: list[str]  # These are the lines above the header, kept as they were.
    delimiter: str
    header: list[str]
    rows: list[list[str]]


def _mutant_column(header: list[str], first_row: list[str], wanted: str | None) -> int:
    names = [each.strip() for each in header]
    if wanted is not None:
        found = [k for k, name in enumerate(names) if name == wanted]
    else:
        found = [k for k, name in enumerate(names) if name.lower() in _USUAL_NAMES]
        found += [k for k, cell in enumerate(first_row) if is_mutant(cell)]
    if not found:
        raise ValueError(f"No column of mutants is among {names[:10]}. Name it with --column.")
    if wanted is None and is_mutant(names[found[0]]):
        raise ValueError(
            f"The first line holds the mutant {names[found[0]]}. Add a header above it."
        )
    return found[0]


def _as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _read(path: str) -> _Table:
    """Read a table as text. Bytes that are not UTF-8 are escaped, to be written back unchanged."""
    with Path(path).open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        lines = list(file)
    comments = list(takewhile(lambda line: line.startswith("#") or not line.strip(), lines))
    if len(comments) == len(lines) or "\0" in lines[0]:
        raise ValueError(f"{path} holds no table as UTF-8 text.")
    delimiter = max(",;\t", key=lines[len(comments)].count)
    reader = csv.reader(lines[len(comments) :], delimiter=delimiter, strict=True)
    rows: list[list[str]] = []
    try:
        for row in (each for each in reader if any(map(str.strip, each))):
            if rows and len(row) != len(rows[0]):
                raise csv.Error(
                    f"{len(row)} cells under a header of {len(rows[0])}; "
                    f"a cell that holds {delimiter!r} needs quotes"
                )
            rows.append(row)
    except csv.Error as error:
        raise ValueError(f"{path}, line {len(comments) + reader.line_num}: {error}.") from None
    if not rows:
        raise ValueError(f"{path} holds no table as UTF-8 text.")
    return _Table(comments, delimiter, header=rows[0], rows=rows[1:])


def run(arguments: Namespace) -> None:
    """Score and write. The output may replace the table itself."""
    check_outputs([arguments.output], [arguments.model])
    comments, delimiter, header, rows = _read(arguments.table)
    column = _mutant_column(header, rows[0] if rows else header, arguments.column)
    if arguments.name in map(str.strip, header):
        raise ValueError(
            f"The table has a column {arguments.name!r} already. Choose another with --name."
        )
    scores = read_model(arguments.model).score_mutants([row[column] for row in rows])
    # Adding 0 turns -0.0 into 0.0.
    added = [arguments.name, *("" if math.isnan(x) else f"{x + 0:.6g}" for x in scores.tolist())]
    table = [[*row, cell] for row, cell in zip([header, *rows], added, strict=True)]
    if count := sum(_as_text(cell) != cell for row in table for cell in row):
        warn(f"Put an apostrophe before {count} cell(s) that a spreadsheet would run as formulas.")
    text = io.StringIO(newline="")
    text.writelines(comments)
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(
        map(_as_text, row) for row in table
    )
    with output(arguments.output) as file:
        file.write(text.getvalue().encode("utf-8", "surrogateescape"))
