"""Gibbs sweeps that keep each site's field, and add a row of couplings only when a spin flips.

The draws are those of `couplings.graph_sweeps`. Each becomes a threshold on the site's field, so
that a whole vector of them is made at once, even for one chain.

Rounding would build up in a kept field, so all are summed afresh every `REFRESH` steps. Those are
counted from the start of the run, so no cut of the steps into calls changes a result.
"""

from typing import NamedTuple

import numpy as np

from ..jit import ZERO, inline, kernel, subroutine
from ..layout import Array
from ..maths.philox import logit, uniforms_at
from ..maths.products import affine
from ..maths.simd import LANES, PANEL, full, load, pack, scratch, store, unpack, where
from ..maths.vector import Lanes
from ..numba_private import trailing_zeros
from .couplings import Adjacency

REFRESH = 64
_GROUP = 32  # So many chains share each tile of the couplings while it is in cache.
_AHEAD = 4 * PANEL  # So many of a chain's thresholds are drawn at once.
_ROOM = _AHEAD + PANEL  # The load for a short word reads on past its last threshold.
_ONE = np.uint64(1)


class Kept(NamedTuple):
    """Chains of bits and their local fields, each as a padded row."""

    states: Array
    fields: Array
    origin: int  # This is the run's first step, which writes the fields.


def coupling_limit(dtype: np.dtype[np.floating]) -> float:
    """Return the largest coupling that can be added to a field and taken off, and leave it right.

    Beyond it the field's own low bits are lost, though a direct sum would never have met the term.
    """
    return 2.0**6 if dtype == np.float32 else 2.0**30


@subroutine
def _draw_ahead(key: int, step: int, site: int, n_sites: int, chain: int, out: Array) -> None:
    """Write a chain's thresholds from one update on, running into later steps where need be."""
    places = scratch(np.uint64, 2, LANES)
    for k in range(LANES):
        places[0, k], places[1, k] = step, site
        step, site = (step + 1, ZERO) if site + 1 == n_sites else (step, site + 1)
    steps, sites = load(places, (0, 0), LANES), load(places, (1, 0), LANES)
    for k in range(0, _AHEAD, LANES):
        store(out, k, uniforms_at(key, steps, sites, full(sites, chain, LANES), out))
        steps, sites = steps + LANES // n_sites, sites + LANES % n_sites
        is_within = sites < n_sites
        steps, sites = where(is_within, steps, steps + 1), where(is_within, sites, sites - n_sites)
    for k in range(0, _AHEAD, PANEL):
        store(out, k, logit(load(out, k, PANEL)))
    store(out, _AHEAD, full(out, 0, PANEL))


@inline
def _sign(bits: np.uint64, k: np.uint64) -> np.int64:
    """Return 1 if bit k is set, and otherwise -1."""
    return 2 * np.int64(bits >> k & _ONE) - 1


@inline
def _sweep_word(rows: Array, start: int, margins: Lanes, bits: np.uint64) -> np.uint64:
    """Return a word of spins after their updates in order, going straight from flip to flip.

    ``rows`` are their couplings, and ``margins`` are their fields less their thresholds.
    """
    to_come = ~np.uint64(0) >> np.uint64(PANEL - len(rows))
    flips = (pack(margins > 0) ^ bits) & to_come
    while flips:
        k = trailing_zeros(flips)
        bits ^= _ONE << k
        margins += _sign(bits, k) * load(rows, (k, start), PANEL)
        to_come &= ~(flips ^ (flips - _ONE))
        flips = (pack(margins > 0) ^ bits) & to_come
    return bits


@inline
def _add_flips(rows: Array, flipped: Array, spins: Array, kept: Array) -> None:
    """Add to each chain's fields the rows of the spins that came on, less those that went off."""
    for column in range(0, kept.shape[1], PANEL):
        for chain in range(len(kept)):
            flips = flipped[chain]
            if flips:
                sums = load(kept, (chain, column), PANEL)
                while flips:
                    k = trailing_zeros(flips)
                    sums += _sign(spins[chain], k) * load(rows, (k, column), PANEL)
                    flips &= flips - _ONE
                store(kept, (chain, column), sums)


@kernel
def complete_sweeps(
    couplings: Array, fields: Array, chains: Kept, key: int, steps: tuple[int, int], first: int
) -> None:
    """Sweep a dense model a word of sites at a time. The other sites' fields follow after each."""
    thresholds, words = scratch(fields.dtype, _GROUP, _ROOM), scratch(np.uint64, 2, _GROUP)
    flipped, spins = words[0], words[1]
    n_sites = len(couplings)
    for top in range(0, len(chains.states), _GROUP):
        states = chains.states[top : top + _GROUP]
        kept = chains.fields[top : top + _GROUP]
        n_used = _AHEAD
        for step in range(steps[0], steps[1]):
            if (step - chains.origin) % REFRESH == 0:
                affine(states, ZERO, couplings, fields, kept)
            for start in range(0, n_sites, PANEL):
                rows = couplings[start : start + PANEL]
                if n_used + len(rows) > _AHEAD:
                    for chain in range(len(states)):
                        number = first + top + chain
                        _draw_ahead(key, step, start, n_sites, number, thresholds[chain])
                    n_used = 0
                for chain in range(len(states)):
                    margins = load(kept, (chain, start), PANEL)
                    margins -= load(thresholds, (chain, n_used), PANEL)
                    old = pack(load(states, (chain, start), PANEL) != 0)
                    new = _sweep_word(rows, start, margins, old)
                    store(states, (chain, start), where(unpack(new), full(states, 1, PANEL), 0))
                    flipped[chain], spins[chain] = old ^ new, new
                _add_flips(rows, flipped, spins, kept)
                n_used += len(rows)


@kernel
def sum_fields(graph: Adjacency, fields: Array, states: Array, out: Array) -> None:
    """Do ``out = states @ couplings + fields``, a row at a time."""
    indptr, neighbours, couplings = graph
    for row in range(len(states)):
        for site in range(len(fields)):
            field = fields[site]
            for entry in range(np.uint64(indptr[site]), np.uint64(indptr[site + 1])):
                field += couplings[entry] * states[row, np.uint32(neighbours[entry])]
            out[row, site] = field


@inline
def _sweep_run(graph: Adjacency, start: int, thresholds: Array, spins: Array, kept: Array) -> None:
    """Update a site for each threshold, from ``start`` on."""
    indptr, neighbours, couplings = graph
    for k in range(len(thresholds)):
        site = np.uint64(start + k)
        if (kept[site] > thresholds[k]) != (spins[site] > 0):
            change = np.float32(1) - np.float32(2) * spins[site]
            spins[site] += change
            for entry in range(np.uint64(indptr[site]), np.uint64(indptr[site + _ONE])):
                kept[np.uint32(neighbours[entry])] += change * couplings[entry]


@kernel
def graph_sweeps(
    graph: Adjacency, fields: Array, chains: Kept, key: int, steps: tuple[int, int], first: int
) -> None:
    """Sweep a graph one chain at a time."""
    thresholds, n_sites = scratch(fields.dtype, 1, _ROOM)[0], len(fields)
    for chain in range(len(chains.states)):
        spins, kept = chains.states[chain], chains.fields[chain]
        n_used = _AHEAD
        for step in range(steps[0], steps[1]):
            if (step - chains.origin) % REFRESH == 0:
                own = slice(chain, chain + 1)
                sum_fields(graph, fields, chains.states[own], chains.fields[own])
            site = ZERO
            while site < n_sites:
                if n_used == _AHEAD:
                    _draw_ahead(key, step, site, n_sites, first + chain, thresholds)
                    n_used = 0
                count = min(n_sites - site, _AHEAD - n_used)
                _sweep_run(graph, site, thresholds[n_used : n_used + count], spins, kept)
                site, n_used = site + count, n_used + count
