"""A table of mutants as text, which is written back in the way that it was saved."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from io import StringIO
from typing import Any, NamedTuple

from ..messages import warn

_USUAL_NAME = re.compile(r"#? ?(mutants?|mutations?|variants?|hgvs_pro)", re.IGNORECASE)
_SAMPLED_LINES = 2000  # So many lines settle the delimiter, the header and the column.
_BYTE_ORDER_MARK = "\ufeff"
_FORMULA = re.compile(r'[\s"]*(=|[-+@].*[\w(])', re.DOTALL)
_NUMBER = re.compile(r"\s*[-+]([\d.,'\s]+(e[-+]?\d+|%)?|inf(inity)?|nan)\s*", re.IGNORECASE)
_CELL_IN_COMMENT = re.compile(r"(?<=[,;\t])")
_DECIMAL = re.compile(r"\s*[-+]?\d*([.,])\d+(e[-+]?\d+)?\s*", re.IGNORECASE)
_THOUSANDS = re.compile(r"\s*[1-9]\d{0,2}[.,]\d{3}\s*")

Parser = Callable[[str], list[Any] | None]


class _Layout(NamedTuple):
    """Where a table is, under one delimiter. The greatest of several layouts is the likeliest."""

    has_columns: bool
    n_mutants: int
    delimiter_rank: int
    delimiter: str
    header_line: int
    column: int


class Scan(NamedTuple):
    """A table whose rows, with the header first, have one width."""

    mark: str  # This is the byte-order mark, if there is one.
    comments: list[str]  # These are the lines above the header.
    rows: list[list[str]]
    column: int  # It has the mutants' names.
    dialect: dict[str, Any]
    line_end: str


def _layout(lines: list[str], delimiter: str, parse: Parser, wanted: str | None) -> _Layout | None:
    """Return the layout under a delimiter, if it has a column of mutants."""
    rows = [next(csv.reader([line], delimiter=delimiter)) for line in lines]
    names = [{k: cell.strip() for k, cell in enumerate(row) if cell.strip()} for row in rows]
    is_named = _USUAL_NAME.fullmatch if wanted is None else wanted.__eq__
    named = {k for row in names for k, cell in row.items() if is_named(cell)}
    counts = Counter(k for k, cell in {x for row in names for x in row.items()} if parse(cell))
    if not (columns := sorted(named & set(counts) or (counts if wanted is None else named))):
        return None
    column = max(columns, key=counts.__getitem__)
    cells = [row.get(column, "") for row in names]
    first = next((k for k, cell in enumerate(cells) if parse(cell)), len(rows))

    def likeness(k: int) -> tuple[bool, ...]:
        """Tell a header from the titles and comments above it, and the controls below it."""
        is_comment = names[k].get(0, "").startswith("#") and names[k][0] != "#"
        is_text = bool(cells[k]) and parse(cells[k]) is None
        is_as_wide = len(rows[k]) == len(rows[min(first, len(rows) - 1)])
        is_filled = 2 * len(names[k]) > len(rows[k])
        return bool(is_named(cells[k])), is_text, not is_comment, is_as_wide and is_filled

    header = max(range(first), key=likeness, default=first)
    has_columns = len(rows[header]) > 1
    rank = ",;\t".index(delimiter) * (1 if has_columns else -1)
    return _Layout(has_columns, counts[column], rank, delimiter, header, column)


def _rows(lines: list[str], start: int, dialect: dict[str, Any]) -> list[list[str]]:
    """Return the rows from a line on, at the first one's width."""
    reader = csv.reader(lines[start:], strict=True, **dialect)
    rows: list[list[str]] = []
    try:
        for row in filter(None, reader):
            width = len(rows[0] if rows else row)
            if any(map(str.strip, row[width:])):
                raise csv.Error(
                    f"{len(row)} cells under a header of {width}; "
                    f"a cell that holds {dialect['delimiter']!r} needs quotes"
                )
            rows.append((row + [""] * width)[:width])
    except csv.Error as error:
        if dialect == {"delimiter": "\t"}:  # Many programs write tabs, and never quote a cell.
            dialect.update(quoting=csv.QUOTE_NONE, quotechar=None)
            return _rows(lines, start, dialect)
        raise ValueError(f"Line {start + reader.line_num}: {error}.") from None
    return rows


def read_scan(data: bytes, parse: Parser, wanted: str | None) -> Scan:
    """Read a table, given what reads a mutant's name, and perhaps the name of their column.

    Bytes that are not UTF-8 are escaped, to be written back unchanged.
    """
    text = data.decode("utf-8", "surrogateescape")
    lines = list(StringIO(text.removeprefix(_BYTE_ORDER_MARK), newline=""))
    if not any(map(str.strip, lines)) or "\0" in text:
        raise ValueError("The file holds no table as text. Save it as CSV, in UTF-8.")
    layouts = map(partial(_layout, lines[:_SAMPLED_LINES], parse=parse, wanted=wanted), ",;\t")
    if (layout := max(filter(None, layouts), default=None)) is None:
        raise ValueError(
            f"No column {'has names such as H24A' if wanted is None else f'is called {wanted!r}'}. "
            f"Name it with --column. The first line is {lines[0].strip()[:200]!r}."
        )
    start, dialect = layout.header_line, {"delimiter": layout.delimiter}
    rows = _rows(lines, start, dialect)
    if parse(name := rows[0][layout.column]) is not None and name.strip() != wanted:
        raise ValueError(f"Line {start + 1} holds the mutant {name}. Add a header above it.")
    line_end = lines[start][len(lines[start].rstrip("\r\n")) :] or "\n"
    mark = _BYTE_ORDER_MARK * text.startswith(_BYTE_ORDER_MARK)
    return Scan(mark, lines[:start], rows, layout.column, dialect, line_end)


def decimal_mark(scan: Scan) -> str:
    """Return the mark that most of a table's numbers have. Such as 1,250 could have either."""
    cells = [cell for row in scan.rows[:_SAMPLED_LINES] for cell in row]
    marks = [x[1] for x in map(_DECIMAL.fullmatch, cells) if x and not _THOUSANDS.fullmatch(x[0])]
    return "," if marks.count(",") > marks.count(".") else "."


def _as_text(cell: str) -> str:
    """Return a cell with the apostrophe that stops a spreadsheet from running it, if it would."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell.strip('",;')) else cell


def with_column(scan: Scan, added: list[str]) -> bytes:
    """Return the table's file with a further column, and with no formula."""
    comments = [_CELL_IN_COMMENT.split(line) for line in scan.comments]
    rows = [[*row, cell] for row, cell in zip(scan.rows, added, strict=True)]
    if count := sum(_as_text(cell) != cell for row in comments + rows for cell in row):
        warn(f"Put an apostrophe before {count} cell(s) that a spreadsheet would run as formulas.")
    parts = [scan.mark, *(_as_text(cell) for row in comments for cell in row)]
    for row in rows:  # The writer quotes a cell with either line end only if it writes both.
        csv.writer(line := StringIO(newline=""), **scan.dialect).writerow(map(_as_text, row))
        parts.append(line.getvalue().removesuffix("\r\n") + scan.line_end)
    return "".join(parts).encode("utf-8", "surrogateescape")
