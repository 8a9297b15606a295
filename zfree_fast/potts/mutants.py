"""The change in a Potts model's log-probability from named mutations, such as ``A1C,D5E``."""

import re
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..kernels.layout import Array
from ..messages import listing, warn

_MUTATION = re.compile(r"([^\d\s])(-?\d+)([^\d\s])")
_SEPARATOR = re.compile(r"[\s,;:/+]+")
_WILD_TYPE = "wt", "wild", "wildtype", "wild-type"
# These letters mean a stop or a deletion, for which the model need not have a state.
_NO_RESIDUE = "*-."


class Focus(NamedTuple):
    """The sequence that is mutated, its residues' numbers, and the model's letters."""

    sequence: str
    positions: Array
    alphabet: str


def _mutations(name: str) -> list[tuple[str, ...]] | None:
    """Return each mutation's old letter, number and new letter, or None if the form is wrong."""
    name = name.strip()
    matches = list(map(_MUTATION.fullmatch, _SEPARATOR.split(name)))
    if all(matches):
        return [match.groups() for match in matches if match]
    return [] if name.lower() in _WILD_TYPE else None


def is_mutant(name: str) -> bool:
    """Return whether some text has the form of a mutant's name."""
    return _mutations(name) is not None


def _changes(name: Any, focus: Focus, site_at: dict[int, int]) -> list[tuple[int, int]] | None:
    """Return a mutant's sites and their new states, or None if the model cannot score it."""
    if not isinstance(name, str) or (mutations := _mutations(name)) is None:
        raise ValueError("it is not a name such as 'H24A', 'A1C,D5E' or 'WT'")
    changes, seen = [], set()
    is_known = True
    for old, number, new in mutations:
        old, new = _spelled(old, focus.alphabet), _spelled(new, focus.alphabet)
        if (position := int(number)) in seen:
            raise ValueError(f"it changes position {position} twice")
        seen.add(position)
        if new not in focus.alphabet + _NO_RESIDUE:
            raise ValueError(f"{new!r} is not in the alphabet {focus.alphabet!r}")
        site = site_at.get(position)
        if site is not None and old != focus.sequence[site]:
            raise ValueError(
                f"the focus has {focus.sequence[site]} at {position}, and not {old}. Its residues "
                f"are numbered from {focus.positions[0]} to {focus.positions[-1]}"
            )
        is_known &= site is not None and new in focus.alphabet
        changes.append((site or 0, focus.alphabet.find(new)))
    return changes if is_known else None


def _spelled(letter: str, alphabet: str) -> str:
    """Return a letter as the alphabet has it: in capitals, and with T and U as one base."""
    if letter in alphabet:
        return letter
    letter = letter.upper()
    are_bases = set(alphabet) <= set("-.ACGTU") and letter not in alphabet
    return {"T": "U", "U": "T"}.get(letter, letter) if are_bases else letter


def mutant_scores(names: list[Any], focus: Focus, singles: Array, couplings: Array) -> Array:
    """Return each mutant's score, given that of every change of one site in the focus."""
    wild = [focus.alphabet.find(letter) for letter in focus.sequence]
    pairs = enumerate(zip(focus.positions.tolist(), focus.sequence, strict=True))
    site_at = {position: site for site, (position, letter) in pairs if letter not in _NO_RESIDUE}
    scores = np.full(len(names), np.nan)
    for row, name in enumerate(names):
        try:
            changes = _changes(name, focus, site_at)
        except ValueError as error:
            raise ValueError(f"Mutant {row + 1}, {name!r}, cannot be scored: {error}.") from None
        if changes is not None:
            scores[row] = sum(map(singles.item, changes))
            # Each single mutant's score took the other site to be wild type.
            for (i, a), (j, b) in combinations(changes, 2):
                pair = couplings[i, j]
                old_a, old_b = wild[i], wild[j]
                scores[row] += pair[a, b] - pair[a, old_b] - pair[old_a, b] + pair[old_a, old_b]
    if len(lost := np.flatnonzero(np.isnan(scores))):
        warn(
            f"{len(lost)} of the {len(names)} mutants get NaN, since the model lacks their "
            f"position, or they stop or delete: {listing([names[k] for k in lost[:3]], len(lost))}."
        )
    return scores
