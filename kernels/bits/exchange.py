"""Parallel tempering: replicas of a Gibbs chain that exchange their states (Geyer, 1991).

A chain has a replica at each inverse temperature on the path of `tempering`, the model's own first.
A step sweeps every replica, and then offers an exchange to alternate pairs of neighbours: the even
pairs on even steps and the odd ones on odd steps, so that a state keeps its direction of travel
(Syed, Bouchard-Cote, Deligiannidis and Doucet, 2022).
"""

from typing import NamedTuple

import numpy as np

from ..ising.couplings import Adjacency
from ..jit import ZERO, inline, kernel
from ..layout import Array
from ..maths.functions import exp, softplus
from ..maths.philox import bernoulli, uniforms
from ..maths.products import affine, bits_affine
from ..maths.simd import LANES, PANEL, add_to, first, full, load, store, total, where
from ..maths.vector import Lanes
from ..rbm.layers import Layers


class Temperatures(NamedTuple):
    """The replicas' temperatures, and where their draws come from."""

    base: Array  # the visible biases at beta = 0
    betas: Array
    key: int
    steps: tuple[int, int]
    first: int  # the first chain's number


@inline
def _sweep(
    graph: Adjacency,
    fields: Array,
    spins: Array,
    temperatures: Temperatures,
    at: tuple[int, int, int],
) -> Lanes:
    """Sweep a panel at one temperature, and return the derivative of its new states' log p by beta.

    The sites before this one already have their new values, so that comes with the local fields.
    """
    (indptr, neighbours, couplings), (step, replica, column) = graph, at
    gap, beta = full(spins, 0, PANEL), temperatures.betas[replica]
    for site in range(len(fields)):
        entry, stop = np.uint64(indptr[site]), np.uint64(indptr[site + 1])
        earlier, later = (
            full(spins, fields[site] - temperatures.base[site], PANEL),
            full(spins, 0, PANEL),
        )
        while entry < stop and neighbours[entry] < site:
            earlier += couplings[entry] * load(spins, (neighbours[entry], column), PANEL)
            entry += np.uint64(1)
        for rest in range(entry, stop):
            later += couplings[rest] * load(spins, (neighbours[rest], column), PANEL)
        row = replica * len(fields) + site
        uniform = uniforms(temperatures.key, 2 * step, row, temperatures.first + column, spins)
        drawn = bernoulli(temperatures.base[site] + beta * (earlier + later), uniform)
        store(spins, (site, column), drawn)
        gap += drawn * earlier
    return gap


@kernel
def ising_exchange(
    graph: Adjacency, fields: Array, spins: Array, temperatures: Temperatures, swaps: Array
) -> None:
    """Step spins of shape (temperatures, sites, chains). Count the coldest pair's exchanges.

    Each site's neighbours must be sorted, and `PANEL` must divide the first chain's number.
    """
    betas = temperatures.betas
    for column in range(0, spins.shape[2], PANEL):
        for step in range(temperatures.steps[0], temperatures.steps[1]):
            colder = full(spins, 0, PANEL)
            for replica in range(len(betas)):
                gap = _sweep(graph, fields, spins[replica], temperatures, (step, replica, column))
                if replica and (replica + step) % 2:
                    uniform = uniforms(
                        temperatures.key, 2 * step + 1, replica, temperatures.first + column, spins
                    )
                    taken = uniform < exp((betas[replica - 1] - betas[replica]) * (gap - colder))
                    for site in range(len(fields)):
                        cold = load(spins, (replica - 1, site, column), PANEL)
                        hot = load(spins, (replica, site, column), PANEL)
                        store(spins, (replica - 1, site, column), where(taken, hot, cold))
                        store(spins, (replica, site, column), where(taken, cold, hot))
                    if replica == 1:
                        add_to(swaps, column, where(taken, full(swaps, 1, PANEL), 0))
                colder = gap


@inline
def _softplus_rise(fields: Array, n_hidden: int, old: float, new: float) -> Lanes:
    """Return the change in a row's sum of softplus. The padding's zeros add nothing."""
    sums = full(fields, 0, LANES)
    for column in range(0, n_hidden, LANES):
        field = load(fields, column, LANES)
        sums += softplus(new * field) - softplus(old * field)
    return sums


@kernel
def rbm_exchange(
    layers: Layers,
    n_hidden: int,
    hidden: Array,
    temperatures: Temperatures,
    swaps: Array,
    visible: Array,
) -> None:
    """Step hidden states, with a chain's replicas adjacent. Count the coldest pair's exchanges.

    Exchanges are between visible states with the hidden ones summed out, which is accepted far more
    often. ``visible`` is scratch for those states.
    """
    weights, visible_bias, hidden_bias = layers
    base, betas, top = (
        temperatures.base,
        temperatures.betas,
        temperatures.first * len(temperatures.betas),
    )
    for step in range(temperatures.steps[0], temperatures.steps[1]):
        bits_affine(hidden, n_hidden, weights, visible_bias, visible, ZERO)
        for row in range(len(visible)):
            beta = betas[row % len(betas)]
            for i in range(0, len(weights), PANEL):
                start = load(base, i, PANEL)
                field = start + beta * (load(visible, (row, i), PANEL) - start)
                uniform = uniforms(temperatures.key, 3 * step, top + row, i, visible)
                store(visible, (row, i), bernoulli(field, uniform))
        affine(visible, ZERO, weights, hidden_bias, hidden)
        for chain in range(len(hidden) // len(betas)):
            for replica in range(step % 2, len(betas) - 1, 2):
                cold, hot = chain * len(betas) + replica, chain * len(betas) + replica + 1
                gap, low, high = full(visible, 0, LANES), betas[replica + 1], betas[replica]
                for i in range(0, len(weights), LANES):
                    change = load(visible, (hot, i), LANES) - load(visible, (cold, i), LANES)
                    gap += change * (load(visible_bias, i, LANES) - load(base, i, LANES))
                gain = (high - low) * gap + _softplus_rise(hidden[hot], n_hidden, low, high)
                gain -= _softplus_rise(hidden[cold], n_hidden, low, high)
                uniform = uniforms(temperatures.key, 3 * step + 1, top + cold, ZERO, visible)
                if first(uniform) < first(exp(full(gain, total(gain), LANES))):
                    swaps[chain] += replica == 0
                    for j in range(0, n_hidden, PANEL):
                        field = load(hidden, (cold, j), PANEL)
                        store(hidden, (cold, j), load(hidden, (hot, j), PANEL))
                        store(hidden, (hot, j), field)
        for row in range(len(hidden)):
            beta = betas[row % len(betas)]
            for j in range(0, n_hidden, PANEL):
                uniform = uniforms(temperatures.key, 3 * step + 2, top + row, j, hidden)
                store(hidden, (row, j), bernoulli(beta * load(hidden, (row, j), PANEL), uniform))
