"""The names and the raw sequences in a FASTA, A2M, A3M, Stockholm or CCMpred file."""

import gzip
import io
import re
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from ...inputs.sequences import check_lengths, without_stops

# HH-suite stores structure annotations as records with these names.
_ANNOTATION = re.compile(r"(ss|sa|aa)_(dssp|pred|conf)")
# MMseqs2 ends each A3M with a zero byte.
_END_OF_SEARCH = re.compile(r"\0+(?=>|\s*\Z|#)")
_BARE_SEQUENCE = re.compile(r"[\w.*~?-]+")
_REFERENCE = "#=GC RF"


class Records(NamedTuple):
    """What a file holds, before any letter is interpreted."""

    names: list[str]
    sequences: list[str]
    reference: str | None = None  # Stockholm's line that marks the match columns


def _lines(path: Path) -> list[str]:
    """Return a file's lines, without their indents and without FASTA's comments."""
    data = path.read_bytes()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (EOFError, OSError, zlib.error) as error:
        raise ValueError(f"The compressed file is damaged or cut short ({error}).") from error
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()
    if "\0" in text and "\0" in (text := _END_OF_SEARCH.sub("\n", text)):
        raise ValueError("The file holds zero bytes. Save it as UTF-8 text, plain or gzipped.")
    return [line.strip() for line in text.strip().split("\n") if not line.startswith(";")]


def _fasta(lines: list[str], notes: list[str]) -> Records:
    """Read records. A line such as ``#120 1`` describes an A3M, and joined files have several."""
    found: list[tuple[str, list[str]]] = [("", [])]
    for line in filter(None, lines):
        if line[0] == ">":
            found.append(((line[1:].split() or [""])[0], []))
        else:
            found[0 if line[0] == "#" else -1][1].append("".join(line.split()))
    (_, ignored), *found = found
    if ignored:
        notes.append(f"Ignored {len(ignored)} line(s) outside the records.")
    records = [(name, "".join(parts)) for name, parts in found if not _ANNOTATION.fullmatch(name)]
    if not records:
        raise ValueError("The file has annotations, but no sequences.")
    if len(records) < len(found):
        notes.append(f"Dropped {len(found) - len(records)} record(s) of structure annotation.")
    return Records([name for name, _ in records], [each for _, each in records])


def _period(names: list[str]) -> int:
    """Return how many names there are before the whole list repeats itself."""
    starts = (k for k in range(1, len(names)) if names[k] == names[0] and not len(names) % k)
    return next((k for k in starts if names == names[:k] * (len(names) // k)), len(names))


def _stockholm(lines: list[str]) -> Records:
    """Read blocks of rows. A name that is in a block twice is two sequences."""
    if sum(line.startswith("# STOCKHOLM") for line in lines) > 1:
        raise ValueError("The file holds several alignments. Split it at each '//' line.")
    if "//" in lines[:-1]:
        raise ValueError("The file is not valid Stockholm: there is text after the '//' line.")
    blocks: list[list[list[str]]] = [[]]
    reference = ""
    for line in lines:
        words = line.split()
        if " ".join(words[:2]) == _REFERENCE:
            reference += "".join(words[2:])
        elif not line:
            blocks.append([])
        elif len(words) == 1 and line != "//" and line[0] != "#":
            raise ValueError(
                f"The file is not valid Stockholm: {line[:40]!r} is not a name and a sequence."
            )
        elif line != "//" and line[0] != "#":
            blocks[-1].append([words[0], "".join(words[1:])])
    parts = defaultdict[tuple[str, int], list[str]](list)
    for block in filter(None, blocks):
        period = _period([name for name, _ in block])  # the blank lines may have been left out
        for start in range(0, len(block), period):
            seen = Counter[str]()
            for name, piece in block[start : start + period]:
                seen[name] += 1
                parts[name, seen[name]].append(piece)
    if not parts:
        raise ValueError("The file has a Stockholm header, but no sequences.")
    sequences = ["".join(each).replace(".", "-") for each in parts.values()]
    names = [name for name, _ in parts]
    check_lengths(without_stops(sequences), names)  # an A3M's rows may differ, but these may not
    return Records(names, sequences, reference or None)


def read_records(path: Path, notes: list[str]) -> Records:
    """Read a file of any supported format, and add to ``notes`` what was left out."""
    lines = _lines(path)
    if not any(lines):
        raise ValueError("The file is empty.")
    if lines[0].startswith("# STOCKHOLM"):
        return _stockholm(lines)
    if any(line.startswith(">") for line in lines):
        return _fasta(lines, notes)
    sequences = list(filter(None, lines))
    if not all(map(_BARE_SEQUENCE.fullmatch, sequences)):
        raise ValueError(
            "No line starts with '>', and the first is not '# STOCKHOLM 1.0'. The file must be "
            "FASTA, A2M, A3M or Stockholm, or have one sequence on each line and nothing else."
        )
    return Records([str(k) for k in range(1, len(sequences) + 1)], sequences)
