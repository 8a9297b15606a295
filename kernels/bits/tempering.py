"""Gibbs chains on the path from independent bits to a model, with their importance weights.

At inverse temperature beta, each parameter is beta times the model's, and the biases gain
(1 - beta) times those of the chain's base. Step t adds log p(betas[t + 1]) - log p(betas[t]) to
each chain's weight, and then sweeps once at the new temperature.
"""

from typing import NamedTuple

from ..ising.couplings import Adjacency, local_field
from ..jit import ZERO, inline, kernel
from ..layout import Array
from ..maths.functions import sigmoid, softplus
from ..maths.philox import bernoulli, uniforms
from ..maths.products import affine, bits_affine
from ..maths.simd import LANES, PANEL, add_to, full, load, store, total, where, widen
from ..maths.vector import Lanes
from ..rbm.layers import Layers


class Chains(NamedTuple):
    """Three padded matrices of one shape, and a float64 for each chain."""

    states: Array
    free: Array  # zero where a bit is clamped
    sums: Array  # of each bit's probability of being on, whenever it is drawn
    log_weights: Array


class Path(NamedTuple):
    """The temperatures to pass through, and where the draws come from."""

    bases: Array  # a row of biases for each base: the visible ones, and then any hidden ones
    labels: Array  # each chain's base
    betas: Array
    key: int
    first: int  # the first chain's number


@inline
def _redraw(chains: Chains, at: tuple[int, int], field: Lanes, uniform: Lanes) -> Lanes:
    """Draw the free bits from their log-odds, and return the change."""
    chance, old = sigmoid(field), load(chains.states, at, PANEL)
    drawn = where(uniform < chance, full(field, 1, PANEL), 0)
    new = where(load(chains.free, at, PANEL) != 0, drawn, old)
    store(chains.states, at, new)
    add_to(chains.sums, at, chance)
    return new - old


@kernel
def ising_path(graph: Adjacency, fields: Array, chains: Chains, path: Path) -> None:
    """Run chains that are stored sites by chains, as ``path.bases`` must be too.

    `PANEL` divides the first one's number.
    """
    spins, bases, betas = chains.states, path.bases, path.betas
    for column in range(0, spins.shape[1], PANEL):
        gap = full(betas, 0, PANEL)  # the derivative of log p by beta, which each flip updates
        for site in range(len(fields)):
            field = 0.5 * (local_field(graph, fields, spins, site, column) + fields[site])
            excess = field - load(bases, (site, column), PANEL)
            gap += widen(excess * load(spins, (site, column), PANEL))
        for step in range(len(betas) - 1):
            beta, change = betas[step + 1], full(spins, 0, PANEL)
            add_to(chains.log_weights, column, (beta - betas[step]) * gap)
            for site in range(len(fields)):
                base = load(bases, (site, column), PANEL)
                excess = local_field(graph, fields, spins, site, column) - base
                uniform = uniforms(path.key, step, site, path.first + column, spins)
                change += excess * _redraw(chains, (site, column), base + beta * excess, uniform)
            gap += widen(change)


@inline
def softplus_rise(fields: Array, base: Array, n_hidden: int, old: float, new: float) -> Lanes:
    """Return the change in a row's sum of softplus. The padding's zeros add nothing."""
    sums = full(fields, 0, LANES)
    for column in range(0, n_hidden, LANES):
        start = load(base, column, LANES)
        excess = load(fields, column, LANES) - start
        sums += softplus(start + new * excess) - softplus(start + old * excess)
    return sums


@kernel
def rbm_path(
    layers: Layers, n_hidden: int, chains: Chains, path: Path, work: tuple[Array, Array]
) -> None:
    """Run chains that are stored by rows, with a matrix for each layer's fields as ``work``.

    In ``path.bases``, each layer's biases are padded.
    """
    (weights, visible_bias, hidden_bias), (down, up) = layers, work
    for step in range(len(path.betas) - 1):
        old, beta = path.betas[step], path.betas[step + 1]
        affine(chains.states, ZERO, weights, hidden_bias, up)
        for row in range(len(up)):
            base = path.bases[path.labels[row]]
            hidden_base = base[len(visible_bias) :]
            if beta != old:
                gap = full(up, 0, LANES)
                for column in range(0, len(weights), LANES):
                    excess = load(visible_bias, column, LANES) - load(base, column, LANES)
                    gap += excess * load(chains.states, (row, column), LANES)
                rise = (beta - old) * gap + softplus_rise(up[row], hidden_base, n_hidden, old, beta)
                chains.log_weights[row] += total(rise)
            for column in range(0, n_hidden, PANEL):
                uniform = uniforms(path.key, 2 * step, path.first + row, column, up)
                start = load(hidden_base, column, PANEL)
                field = start + beta * (load(up, (row, column), PANEL) - start)
                store(up, (row, column), bernoulli(field, uniform))
        bits_affine(up, n_hidden, weights, visible_bias, down, ZERO)
        for row in range(len(down)):
            for column in range(0, len(weights), PANEL):
                start = load(path.bases, (path.labels[row], column), PANEL)
                field = start + beta * (load(down, (row, column), PANEL) - start)
                uniform = uniforms(path.key, 2 * step + 1, path.first + row, column, up)
                _redraw(chains, (row, column), field, uniform)
