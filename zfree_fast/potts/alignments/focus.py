"""Finding an alignment's focus sequence, and numbering its residues."""

import re
from itertools import pairwise
from numbers import Integral

import numpy as np

from ...kernels.layout import Array
from ...messages import listing

_REGION = re.compile(r"/(\d+)-(\d+)$")


def find_focus(focus: str | int, names: list[str], by_prefix: bool, doubts: list[str]) -> int:
    """Return the first sequence with that place or name, or else with that part in its name."""
    if isinstance(focus, Integral) and -len(names) <= int(focus) < len(names):
        return int(focus) % len(names)
    if focus in names:
        return names.index(str(focus))
    stems = [_REGION.sub("", name) for name in names]
    rows = [k for k, stem in enumerate(stems) if focus == stem]
    rows = rows or [k for k, stem in enumerate(stems) if focus in stem.split("|")]
    rows = rows or [k for k, name in enumerate(names) if by_prefix and name.startswith(str(focus))]
    if not rows:
        raise ValueError(
            f"focus={focus!r} is neither the name nor the place of one of the {len(names)} "
            f"sequences. The first names are {names[:3]}."
        )
    if others := [names[k] for k in rows if names[k] != names[rows[0]]]:
        doubts.append(
            f"The focus {focus!r} is taken to be {names[rows[0]]}, but it also names "
            f"{listing(others[:10], len(others))}. Give a whole name to choose."
        )
    return rows[0]


def region(name: str) -> tuple[int, int]:
    """Return the numbers in a name's ``/start-end``, which fall on a gene's minus strand."""
    return (int(found[1]), int(found[2])) if (found := _REGION.search(name)) else (1, 1)


def _breaks(matches: Array) -> Array:
    """Return the fewest breaks with which the residues up to each can end at each place."""
    counts = np.where(matches, 0, np.inf)
    for before, own in pairwise(counts):
        own[1:] += np.minimum(before, np.minimum.accumulate(before) + 1)[:-1]
        own[0] = np.inf
    return counts


def _places(residues: str, whole: str) -> Array | None:
    """Return a mask of where each residue can lie, if all are to be in the fewest pieces."""
    own, every = (np.array(list(x.upper().replace("U", "T")), str) for x in (residues, whole))
    if len(own) > len(every):
        return None
    matches = (own[:, None] == every) | (own[:, None] == "X")
    counts = _breaks(matches) + _breaks(matches[::-1, ::-1])[::-1, ::-1]
    # Any long sequence holds the residues by chance, but only in very many pieces.
    return counts == counts.min() if counts.min() <= 2 + len(own) / 8 else None


def number_residues(name: str, residues: str, whole: str | None, doubts: list[str]) -> Array:
    """Return the number of each of the focus's residues, by its name or by its whole sequence."""
    start, end = region(name)
    step, length = 1 if start <= end else -1, abs(end - start) + 1
    if whole is None:
        if _REGION.search(name) and len(residues) != length:
            doubts.append(
                f"The focus {name} has {len(residues)} residues, but its range has {length}, so "
                "their numbers are likely to be wrong. Pass its whole sequence as sequence=, or "
                "as --sequence, to number them."
            )
        return start + step * np.arange(len(residues))
    whole = "".join(whole.split())
    in_range = whole if len(whole) == length else whole[start - 1 : end]
    if (places := _places(residues, in_range)) is None:
        start, step, places = 1, 1, _places(residues, whole)
    if places is None:
        raise ValueError(f"The given sequence does not hold the residues of the focus {name}.")
    numbers: Array = start + step * places.argmax(axis=1)
    if unsure := [f"{residues[k]}{numbers[k]}" for k in np.flatnonzero(places.sum(axis=1) > 1)]:
        doubts.append(
            f"The focus's {listing(unsure[:10], len(unsure))} could also lie later in the given "
            "sequence. Write the missing residues into its row, in lower case, to settle that."
        )
    return numbers
