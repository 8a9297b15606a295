"""The pulls on a site with few states, for chains that lie in a vector's lanes.

The couplings are rounded to multiples of one small unit, so that they add up exactly in 16 bits.
They stay symmetric, and the chains are exact for the rounded model. Its gauge is shifted so that
each site's first state has no couplings. The others come in octets: one shuffle looks up the
couplings from an octet to one state, for a whole register of chains.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .. import layout
from ..jit import inline, kernel
from ..layout import Array
from ..maths.functions import maximum
from ..maths.lookup import WORDS, lookup, low_words, selectors
from ..maths.simd import (
    PANEL,
    TWO_REGISTERS,
    add_to,
    full,
    load,
    load_before,
    peak,
    store,
    to_bits,
    to_float,
)
from ..maths.vector import Lanes

_MOST_ERROR = 0.03  # nats: the root mean square of what rounding does to a row's log p
_RUN, _MIDDLE = 32, 1 << 15  # octets in one 16-bit sum, and the word that it starts from
_ROUNDER = np.float32(1.5 * 2**23)  # adding it leaves an integer in the lowest bits
_LANES = 2 * TWO_REGISTERS


class Lookups(NamedTuple):
    """The rounded couplings. The states that are pulled come in quads."""

    quads: Array  # each site's first
    octets: Array  # likewise
    tiles: Array  # quads by octets by four rows of words
    unit: float


NONE = Lookups(np.zeros(1, int), np.zeros(1, int), np.empty((0, 0, 4 * WORDS), np.uint16), 0.0)


def count_tiles(starts: Array) -> int:
    """Return how many tiles a model would have."""
    return int(_firsts(starts, 4)[-1] * _firsts(starts, WORDS)[-1])


def _firsts(starts: Array, size: int) -> Array:
    return np.append(0, np.cumsum((np.diff(starts) + size - 2) // size))


@kernel
def _reach(couplings: Array, starts: Array, octets: Array) -> float:
    """Return the most that a run of octets can pull on any state."""
    reach = 0.0
    for site in range(len(starts) - 1):
        first = np.uint64(starts[site])
        for feature in range(first + np.uint64(1), np.uint64(starts[site + 1])):
            run = np.float32(0)
            for other in range(len(starts) - 1):
                low, high = np.uint64(starts[other]), starts[other + 1]
                corner = couplings[feature, low] - couplings[first, low]
                for octet in range(octets[other], octets[other + 1]):
                    left = starts[other] + 1 + WORDS * (octet - octets[other])
                    own = load_before(couplings, (feature, left), high, WORDS)
                    own -= load_before(couplings, (first, left), high, WORDS) + corner
                    run = (run if octet % _RUN else np.float32(0)) + peak(maximum(own, -own))
                    reach = max(reach, run)
    return reach


@inline
def _units(couplings: Array, feature: Any, left: int, high: int, scale: Any) -> Lanes:
    return to_bits(load_before(couplings, (feature, left), high, WORDS) * scale + _ROUNDER)


@kernel
def _fill(couplings: Array, starts: Array, lookups: Lookups, fields: Array) -> float:
    """Write the tiles, move the first states' couplings to the fields, and return what is left."""
    (quads, octets, tiles, unit), constant = lookups, 0.0
    scale = np.float32(1 / unit)
    for site in range(len(starts) - 1):
        first = np.uint64(starts[site])
        for other in range(site):
            constant += np.rint(scale * couplings[first, starts[other]])
        for state in range(starts[site + 1] - starts[site] - 1):
            feature, quad, shift = first + np.uint64(state + 1), quads[site] + state // 4, 0
            for other in range(len(starts) - 1):
                low, high = np.uint64(starts[other]), starts[other + 1]
                pair = scale * couplings[feature, low], scale * couplings[first, low]
                corner = int(np.rint(pair[0]) - np.rint(pair[1]))
                shift += corner
                for octet in range(octets[other], octets[other + 1]):
                    left = starts[other] + 1 + WORDS * (octet - octets[other])
                    own = _units(couplings, feature, left, high, scale) - corner
                    own -= _units(couplings, first, left, high, scale)
                    store(tiles, (quad, octet, WORDS * (state % 4)), low_words(own))
            fields[feature] += unit * shift
    return unit * constant


def rounded(couplings: Array, fields: Array, starts: Array) -> tuple[Lookups, Array, float] | None:
    """Return a model's tiles, its fields in their gauge, and the constant that log p has lost.

    Return None if the rounding would be too coarse.
    """
    quads, octets = _firsts(starts, 4), _firsts(starts, WORDS)
    largest = max(couplings.max(), -couplings.min(), 1e-9)
    finest = max(_reach(couplings, starts, octets) / (_MIDDLE - 2 * _RUN - 1), largest / 2**21)
    unit = math.ldexp(1, math.frexp(finest)[1])
    if not finest < 1 or unit * (len(starts) - 1) / 24**0.5 > _MOST_ERROR:
        return None
    tiles = layout.zeros(quads[-1] * octets[-1], 4 * WORDS, np.uint16, multiple=1)
    lookups = Lookups(quads, octets, tiles.reshape(quads[-1], octets[-1], 4 * WORDS), unit)
    fields = fields.copy()
    return lookups, fields, _fill(couplings, starts, lookups, fields)


@inline
def note(lookups: Lookups, site: int, codes: Lanes, chosen: Array) -> None:
    """Record a site's states in a panel's selectors, which are octets by chains."""
    first = lookups.octets[site]
    for octet in range(first, lookups.octets[site + 1]):
        store(chosen, (octet, 0), selectors(codes - (1 + WORDS * (octet - first))))


@inline
def pull(lookups: Lookups, site: int, chosen: Array, out: Array) -> None:
    """Write a row for each state of a site, and up to three more."""
    (quads, _, tiles, _), unit = lookups, np.float32(lookups.unit)
    for row in range(1 + 4 * (quads[site + 1] - quads[site])):
        store(out, (row, 0), full(out, 0, PANEL))
    for quad in range(quads[site], quads[site + 1]):
        row = 1 + 4 * (quad - quads[site])
        for lane in range(0, PANEL, _LANES):
            for first in range(0, len(chosen), _RUN):
                a = b = c = d = full(tiles, _MIDDLE, _LANES)
                for octet in range(first, min(first + _RUN, len(chosen))):
                    states = load(chosen, (octet, lane), _LANES)
                    a += lookup(load(tiles, (quad, octet, 0), WORDS), states)
                    b += lookup(load(tiles, (quad, octet, WORDS), WORDS), states)
                    c += lookup(load(tiles, (quad, octet, 2 * WORDS), WORDS), states)
                    d += lookup(load(tiles, (quad, octet, 3 * WORDS), WORDS), states)
                add_to(out, (row, lane), unit * (to_float(a, out) - _MIDDLE))
                add_to(out, (row + 1, lane), unit * (to_float(b, out) - _MIDDLE))
                add_to(out, (row + 2, lane), unit * (to_float(c, out) - _MIDDLE))
                add_to(out, (row + 3, lane), unit * (to_float(d, out) - _MIDDLE))
