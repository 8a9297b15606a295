"""Gibbs sweeps on a graph for a few chains, which would leave most of a panel's lanes empty."""

import numpy as np

from ..jit import ZERO, inline, kernel
from ..layout import Array
from ..maths.philox import logit, uniforms_at
from ..maths.simd import PANEL, full, lane_numbers, load, scratch, store, where
from .couplings import Adjacency

FEW = 8  # This is the number of chains in a vector.
_AHEAD = 4 * PANEL  # So many thresholds are drawn at once, clear of the wait for each spin.


@inline
def _draw_ahead(key: int, step: int, site: int, n_sites: int, first: int, out: Array) -> None:
    """Write the chains' thresholds from one update on, running into later steps where need be."""
    chains = lane_numbers(FEW) + first
    for k in range(0, len(out), FEW):
        clock, row = full(chains, step, FEW), full(chains, site, FEW)
        store(out, k, uniforms_at(key, clock, row, chains, out))
        step, site = (step + 1, ZERO) if site + 1 == n_sites else (step, site + 1)
    for k in range(0, len(out), PANEL):
        store(out, k, logit(load(out, k, PANEL)))


@kernel
def graph_sweeps(
    graph: Adjacency, fields: Array, spins: Array, key: int, steps: tuple[int, int], first: int
) -> None:
    """Do `couplings.graph_sweeps` for spins whose rows are padded only to a multiple of `FEW`."""
    indptr, neighbours, couplings = graph
    thresholds = scratch(spins.dtype, 1, _AHEAD)[0]
    for column in range(0, spins.shape[1], FEW):
        n_used = _AHEAD
        for step in range(steps[0], steps[1]):
            for site in range(len(fields)):
                if n_used == _AHEAD:
                    _draw_ahead(key, step, site, len(fields), first + column, thresholds)
                    n_used = 0
                field = full(spins, fields[site], FEW)
                for entry in range(np.uint64(indptr[site]), np.uint64(indptr[site + 1])):
                    field += couplings[entry] * load(spins, (neighbours[entry], column), FEW)
                is_on = field > load(thresholds, n_used, FEW)
                store(spins, (site, column), where(is_on, full(spins, 1, FEW), 0))
                n_used += FEW
