"""An Ising model's conditional distribution over a subset of sites, summed over all its states.

With c = s - 1/2, the subset's state s has weight exp(g.c) exp(c.Jc / 2). The second factor is the
same for every row. The first is a product over sites, so it is A[low bits] B[high bits], and the
sum over states is the matrix product B.TA: one exponential a site, and none a state.

Lanes are rows of the data, so ``spins``, ``fields`` and ``slopes`` are sites by rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..bits.subsets import fold
from ..jit import inline, kernel, subroutine
from ..layout import Array, zeros
from ..maths.dense import add_dense_product
from ..maths.functions import exp, log, maximum, tail
from ..maths.simd import LANES, PANEL, add_to, full, load, store, total, transpose_tile, where
from ..maths.vector import Lanes


class Work(NamedTuple):
    """One thread's tables, for subsets of one size."""

    pairs: Array  # T, high states by low ones
    counts: Array  # the rows' weighted probabilities of each state, laid out as T
    low: Array  # A, states by rows
    high: Array  # B
    low_sums: Array  # T'B
    high_sums: Array  # TA
    turned: Array  # A transposed
    marginals: Array  # sites by rows
    crossed: Array  # pairs of sites by rows
    line: Array


def reach_limit(dtype: Any) -> float:
    """Return the greatest |c.Jc / 2| at which no state that matters can underflow."""
    return math.log(np.finfo(dtype).max) / 3


def new_work(size: int, dtype: Any) -> Work:
    """Allocate the tables for subsets of ``size`` sites."""
    n_low = 1 << (size + 1) // 2
    n_high = (1 << size) // n_low
    return Work(
        zeros(n_high, n_low, dtype, multiple=1),
        zeros(n_high, n_low, dtype),
        zeros(n_low, PANEL, dtype),
        zeros(n_high, PANEL, dtype),
        zeros(n_low, PANEL, dtype),
        zeros(n_high, PANEL, dtype),
        zeros(PANEL, n_low, dtype),
        zeros(size, PANEL, dtype),
        zeros(size * size, PANEL, dtype),
        zeros(2, 1 << size, dtype),
    )


@subroutine
def _fill_pairs(couplings: Array, work: Work) -> None:
    """Write T, by doubling the table once for each site."""
    energies, pulls = work.line[0], work.line[1]
    energies[0] = 0
    for site in range(len(couplings)):
        pulls[0] = 0
        for other in range(site):
            step = couplings[site, other] / 4
            for state in range(1 << other):
                pulls[state + (1 << other)] = pulls[state] + step
                pulls[state] -= step
        for state in range(1 << site):
            energies[state + (1 << site)] = energies[state] + pulls[state]
            energies[state] -= pulls[state]
    for state in range(0, work.pairs.size, LANES):
        store(pulls, state, exp(load(energies, state, LANES)))
    for high in range(len(work.high)):
        for low in range(len(work.low)):
            work.pairs[high, low] = pulls[high * len(work.low) + low]


@subroutine
def _pair_moments(work: Work, out: Array) -> None:
    """Write the counts' sum over the states with both sites on, above the diagonal."""
    counts, upper = work.line[0], work.line[1]
    for high in range(len(work.high)):
        for low in range(len(work.low)):
            counts[high * len(work.low) + low] = work.counts[high, low] * work.pairs[high, low]
            work.counts[high, low] = 0
    for site in range(len(out) - 1, 0, -1):
        for state in range(1 << site):
            upper[state] = counts[state + (1 << site)]
            counts[state] += upper[state]
        for other in range(site - 1, -1, -1):
            both = 0.0
            for state in range(1 << other):
                both += upper[state + (1 << other)]
                upper[state] += upper[state + (1 << other)]
            out[other, site] = both


@inline
def _clear(table: Array) -> None:
    for row in range(len(table)):
        store(table, (row, 0), full(table, 0, PANEL))


@inline
def _fill_factors(
    sites: Array, couplings: Array, spins: Array, fields: Array, column: int, work: Work
) -> Lanes:
    """Write A and B with a largest entry of 1. Return that scale's log, less the row's score."""
    offset, n_low = full(spins, 0, PANEL), (len(sites) + 1) // 2
    store(work.low, (0, 0), offset + 1)
    store(work.high, (0, 0), offset + 1)
    for k in range(len(sites)):
        pull = full(spins, 0, PANEL)
        for other in range(len(sites)):
            pull += couplings[k, other] * (load(spins, (sites[other], column), PANEL) - 0.5)
        own = load(spins, (sites[k], column), PANEL) - 0.5
        field = load(fields, (sites[k], column), PANEL) - pull
        offset += (0.5 * maximum(field, -field) - own * field) - 0.5 * own * pull
        small = tail(field)
        off, on = where(field > 0, small, 1), where(field > 0, 1, small)
        table, half = (work.low, 1 << k) if k < n_low else (work.high, 1 << (k - n_low))
        for state in range(half):
            factor = load(table, (state, 0), PANEL)
            store(table, (state, 0), factor * off)
            store(table, (state + half, 0), factor * on)
    return offset


@inline
def _add_counts(work: Work, scale: Lanes) -> None:
    """Add the rows' AB' to the counts, and write each site's weighted probability of being on."""
    for state in range(len(work.high)):
        factor = scale * load(work.high, (state, 0), PANEL)
        store(work.high, (state, 0), factor)
        store(work.high_sums, (state, 0), factor * load(work.high_sums, (state, 0), PANEL))
    _clear(work.low_sums)
    add_dense_product(work.pairs.T, work.high, work.low_sums, PANEL)
    for state in range(len(work.low)):
        factor = load(work.low, (state, 0), PANEL)
        store(work.low_sums, (state, 0), factor * load(work.low_sums, (state, 0), PANEL))
    n_low = (len(work.marginals) + 1) // 2
    fold(work.low_sums, n_low, work.marginals)
    fold(work.high_sums, len(work.marginals) - n_low, work.marginals[n_low:])
    if len(work.marginals) > 1:
        for state in range(0, len(work.low), LANES):
            for row in range(0, PANEL, LANES):
                transpose_tile(work.low, (state, row), work.turned, (row, state))
        add_dense_product(work.high, work.turned, work.counts, len(work.low))


@inline
def _add_slopes(
    sites: Array, spins: Array, weights: Lanes, column: int, work: Work, slopes: Array
) -> None:
    """With d = s - x, add E[d] to the slopes, and E[dd'] - E[ss'] to ``crossed``."""
    for k in range(len(sites)):
        own, mean = load(spins, (sites[k], column), PANEL), load(work.marginals, (k, 0), PANEL)
        slope = mean - weights * own
        add_to(slopes, (sites[k], column), slope)
        for other in range(k):
            theirs = load(spins, (sites[other], column), PANEL)
            term = theirs * slope + own * load(work.marginals, (other, 0), PANEL)
            add_to(work.crossed, (other * len(sites) + k, 0), -term)


@kernel
def conditionals(
    subsets: Array,
    inner: Array,
    spins: Array,
    fields: Array,
    weights: Array,
    work: Work,
    losses: Array,
    gradients: tuple[Array, Array],
) -> None:
    """Add each row's -log p(a subset | the rest), for each row of ``subsets``.

    ``inner`` has each subset's own couplings. Unless ``weights`` is empty, the weighted loss's
    derivative by the local fields is added to ``gradients[0]``, and what remains of its derivative
    by ``inner`` is written above the diagonals of ``gradients[1]``.
    """
    (slopes, by_inner), size = gradients, subsets.shape[1]
    for subset in range(len(subsets)):
        _fill_pairs(inner[subset], work)
        _clear(work.crossed)
        for column in range(0, spins.shape[1], PANEL):
            offset = _fill_factors(subsets[subset], inner[subset], spins, fields, column, work)
            _clear(work.high_sums)
            add_dense_product(work.pairs, work.low, work.high_sums, PANEL)
            sums = full(spins, 0, PANEL)
            for state in range(len(work.high)):
                sums += load(work.high, (state, 0), PANEL) * load(work.high_sums, (state, 0), PANEL)
            add_to(losses, column, log(sums) + offset)
            if len(weights):
                shares = load(weights, column, PANEL)
                _add_counts(work, shares / sums)
                _add_slopes(subsets[subset], spins, shares, column, work, slopes)
        if len(weights):
            _pair_moments(work, by_inner[subset])
            for k in range(size):
                for other in range(k):
                    crossed = load(work.crossed, (other * size + k, 0), PANEL)
                    by_inner[subset, other, k] += total(crossed)
