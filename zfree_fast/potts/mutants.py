"""The change in a Potts model's log-probability from named mutations, such as ``A1C,D5E``."""

import re
from itertools import combinations
from string import ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from ..kernels.layout import Array
from ..messages import listing, warn

_THREE_LETTERS = "AlaCysAspGluPheGlyHisIleLysLeuMetAsnProGlnArgSerThrValTrpTyrTerDel"
_ONE_LETTER = dict(
    zip(re.findall("...", _THREE_LETTERS.upper()), "ACDEFGHIKLMNPQRSTVWY*-", strict=True)
)
_RESIDUE = "|".join([*_ONE_LETTER, r"[^\d\s]"])
_MUTATION = re.compile(rf"({_RESIDUE})(-?\d+)({_RESIDUE})", re.IGNORECASE)
_SEPARATOR = re.compile(r"[\s,;:/+_]+")
# HGVS, which MaveDB uses, has p.[Lys2Ala;Glu3Gly] for a protein and n.12A>G for bases.
_HGVS_OF_PROTEIN = re.compile(r"^\S+:p\.|\bp\.|[][()]")
_HGVS_OF_BASES = re.compile(r"^\S+:[cgnr]\.|\b[cgnr]\.|[][()]")
_BASE_CHANGE = re.compile(r"\b(\d+)(\w)>")
_WILD_TYPE = "wt", "_wt", "_sy", "=", "wild", "wildtype", "wild-type", "wild type", "wild_type"
# These letters mean a stop or a deletion, for which the model need not have a state.
_NO_RESIDUE = "*-."


class Focus(NamedTuple):
    """The sequence that is mutated, its residues' numbers, and the model's letters."""

    sequence: str
    positions: Array
    alphabet: str


def _are_bases(alphabet: str) -> bool:
    return set(alphabet) <= set("-.ACGTU")


def mutations(name: Any, alphabet: str) -> list[tuple[str, int, str]] | None:
    """Return each mutation's old letter, number and new letter, or None if the form is unknown."""
    if not isinstance(name, str):
        return None
    if _are_bases(alphabet):
        name = _BASE_CHANGE.sub(r"\2\1", _HGVS_OF_BASES.sub("", name)).strip()
    else:
        name = _HGVS_OF_PROTEIN.sub("", name).strip()
    found = []
    for part in _SEPARATOR.split(name):
        if not (match := _MUTATION.fullmatch(part)):
            return [] if name.lower() in _WILD_TYPE else None
        old, new = _spelled(match[1], alphabet), _spelled(match[3], alphabet)
        found.append((old, int(match[2]), old if new == "=" else new))
    return found


def _changes(
    name: Any, focus: Focus, site_at: dict[int, int], offset: int
) -> list[tuple[int, int]] | None:
    """Return a mutant's sites and their new states, or None if the model cannot score it."""
    if (found := mutations(name, focus.alphabet)) is None:
        return None
    changes = {}
    for old, number, new in found:
        site = site_at.get(number + offset)
        if site is not None and old != focus.sequence[site]:
            raise ValueError(
                f"the focus has {focus.sequence[site]} at {number + offset}, and not {old}. Its "
                f"residues are numbered from {focus.positions[0]} to {focus.positions[-1]}. If the "
                "names are numbered otherwise, give an offset"
            )
        if site is not None and new in focus.alphabet:
            changes[site] = focus.alphabet.index(new)
    return list(changes.items()) if len(changes) == len(found) else None


def _spelled(letter: str, alphabet: str) -> str:
    """Return a residue as the alphabet has it: as one capital, and with T and U as one base."""
    if len(letter) == 1 and letter in alphabet:
        return letter
    letter = letter.upper()
    if _are_bases(alphabet) and letter not in alphabet:
        return {"T": "U", "U": "T"}.get(letter, letter)
    return _ONE_LETTER.get(letter, letter)


def _plain_singles(
    names: list[Any], focus: Focus, site_at: dict[int, int], offset: int
) -> tuple[Array, Array]:
    """Return the site and the new state of each name such as H24A, and -1 for what is not found.

    Most names have this form, and two look-ups are much quicker than parsing one.
    """
    state_of = {x: k for k, x in reversed(list(enumerate(focus.alphabet))) if x in ascii_uppercase}
    site_of = {
        f"{focus.sequence[site]}{position - offset}": site
        for position, site in site_at.items()
        if focus.sequence[site] in state_of
    }
    texts = [name if isinstance(name, str) else "" for name in names]
    sites = np.array([site_of.get(text[:-1], -1) for text in texts], int)
    return sites, np.array([state_of.get(text[-1:], -1) for text in texts], int)


def mutant_scores(
    names: list[Any], focus: Focus, singles: Array, couplings: Array, offset: int
) -> Array:
    """Return each mutant's score, given that of every change of one site in the focus."""
    wild = [focus.alphabet.find(letter) for letter in focus.sequence]
    pairs = enumerate(zip(focus.positions.tolist(), focus.sequence, strict=True))
    site_at = {position: site for site, (position, letter) in pairs if letter not in _NO_RESIDUE}
    sites, states = _plain_singles(names, focus, site_at, offset)
    are_plain = (sites >= 0) & (states >= 0)
    scores = np.where(are_plain, singles[sites, states], np.nan)
    for row in np.flatnonzero(~are_plain).tolist():
        name = names[row]
        try:
            changes = _changes(name, focus, site_at, offset)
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
            f"{len(lost)} of the {len(names)} mutants get NaN: "
            f"{listing([repr(names[k]) for k in lost[:3]], len(lost))}. The model scores names "
            "such as H24A or p.His24Ala, at the positions and with the letters that it has."
        )
    return scores
