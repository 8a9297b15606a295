"""The pulls on sites with many states, as sums of the couplings' rows.

A strip is as many sites as fill a panel, whatever their sizes. One gather gives them all their
pulls, bar those from the strip's own earlier sites, whose rows are added as they are drawn. Nothing
is ever subtracted, so a huge coupling spoils no other.
"""

from typing import NamedTuple

import numpy as np

from .. import layout
from ..jit import ZERO, inline, subroutine
from ..layout import Array
from ..maths.simd import LANES, PANEL, add_to, load, load_before, prefetch, store, transpose_tile
from .conditionals import AHEAD, SPAN

_HEIGHT = 768  # of a piece of a strip, which stays in cache while every chain passes


class Strip(NamedTuple):
    """Room for the work on a strip."""

    features: Array  # chains by sites
    wanted: Array  # the chains that need their pulls
    piece: Array  # flat, so that its stride is a constant
    pulls: Array  # chains by the strip's features, and a vector to spare


def allocate(n_chains: int, starts: Array) -> Strip:
    """Return room for so many chains."""
    width = layout.padded(int(np.diff(starts).max()))
    return Strip(
        np.empty((n_chains, len(starts) - 1), np.uint32),
        np.empty(n_chains, bool),
        layout.empty(max(_HEIGHT, width), PANEL, np.float32).reshape(-1),
        layout.zeros(n_chains, width + LANES, np.float32, LANES),
    )


@subroutine
def gather(couplings: Array, starts: Array, first: int, stop: int, strip: Strip) -> None:
    """Start on the strip of the sites from ``first`` to ``stop``."""
    (features, wanted, piece, pulls), low, high = strip, starts[first], starts[stop]
    pulls[:] = 0
    for left in range(low, high, PANEL):
        begin = ZERO
        while begin < features.shape[1]:
            end, top = begin, starts[begin]
            while end == begin or (end < features.shape[1] and starts[end + 1] - top <= _HEIGHT):
                right = max(starts[end], left) if first <= end < stop else high
                for feature in range(starts[end], starts[end + 1]):
                    prefetch(couplings, (feature + AHEAD, left), SPAN)
                    row = load_before(couplings, (feature, left), right, PANEL)
                    store(piece, (feature - top) * PANEL, row)
                end += 1
            for chain in range(len(features)):
                if wanted[chain]:
                    sums = load(pulls, (chain, left - low), PANEL)
                    for site in range(np.uint64(begin), np.uint64(end)):
                        sums += load(piece, (features[chain, site] - top) * PANEL, PANEL)
                    store(pulls, (chain, left - low), sums)
            begin = end
    for feature in range(low, starts[stop - 1]):
        store(piece, (feature - low) * PANEL, load_before(couplings, (feature, low), high, PANEL))


@inline
def pull(strip: Strip, top: int, left: int, n_states: int, out: Array) -> None:
    """Write a row for each state of a site, and more, given its first column in the strip."""
    for state in range(0, n_states, LANES):
        for lane in range(0, min(PANEL, len(strip.pulls) - top), LANES):
            transpose_tile(strip.pulls, (top + lane, left + state), out, (state, lane))


@inline
def note(strip: Strip, top: int, site: int, first: int, codes: Array) -> None:
    """Record a site's states in a panel of chains, given its first feature."""
    for lane in range(np.uint64(min(PANEL, len(strip.pulls) - top))):
        strip.features[np.uint64(top) + lane, np.uint64(site)] = first + codes[lane]


@inline
def pass_on(strip: Strip, top: int, site: int, low: int) -> None:
    """Add a site's pulls on the later ones in its strip, which starts at feature ``low``."""
    for chain in range(np.uint64(top), np.uint64(min(top + PANEL, len(strip.pulls)))):
        row = strip.features[chain, np.uint64(site)] - low
        add_to(strip.pulls, (chain, 0), load(strip.piece, row * PANEL, PANEL))
