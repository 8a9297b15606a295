"""Gibbs chains on the path from independent bits to a model, with their importance weights.

At inverse temperature beta, each parameter is beta times the model's, and the visible biases gain
(1 - beta) times ``base``. Step t adds log p(betas[t + 1]) - log p(betas[t]) to each chain's weight,
and then sweeps once at the new temperature.
"""

from typing import NamedTuple

from .ising import Adjacency, local_field
from .jit import ZERO, inline, kernel
from .layout import Array
from .maths import sigmoid, softplus
from .philox import bernoulli, uniforms
from .products import affine, bits_affine
from .rbm import Layers
from .simd import LANES, PANEL, add_to, full, load, store, total, where, widen
from .vector import Lanes


class Chains(NamedTuple):
    """Three padded matrices of one shape, and a float64 for each chain."""

    states: Array
    free: Array  # zero where a bit is clamped
    sums: Array  # of each bit's probability of being on, whenever it is drawn
    log_weights: Array


class Path(NamedTuple):
    """The temperatures to pass through, and where the draws come from."""

    base: Array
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
    """Run chains that are stored sites by chains. `PANEL` divides the first one's number."""
    spins, base, betas = chains.states, path.base, path.betas
    for column in range(0, spins.shape[1], PANEL):
        gap = full(betas, 0, PANEL)  # the derivative of log p by beta, which each flip updates
        for site in range(len(fields)):
            field = 0.5 * (local_field(graph, fields, spins, site, column) + fields[site])
            gap += widen((field - base[site]) * load(spins, (site, column), PANEL))
        for step in range(len(betas) - 1):
            beta, change = betas[step + 1], full(spins, 0, PANEL)
            add_to(chains.log_weights, column, (beta - betas[step]) * gap)
            for site in range(len(fields)):
                excess = local_field(graph, fields, spins, site, column) - base[site]
                uniform = uniforms(path.key, step, site, path.first + column, spins)
                field = base[site] + beta * excess
                change += excess * _redraw(chains, (site, column), field, uniform)
            gap += widen(change)


@inline
def _rise(fields: Array, n_hidden: int, old: float, new: float) -> Lanes:
    """Return the change in a row's sum of softplus. The padding's zeros add nothing."""
    sums = full(fields, 0, LANES)
    for column in range(0, n_hidden, LANES):
        field = load(fields, column, LANES)
        sums += softplus(new * field) - softplus(old * field)
    return sums


@kernel
def rbm_path(
    layers: Layers, n_hidden: int, chains: Chains, path: Path, work: tuple[Array, Array]
) -> None:
    """Run chains that are stored by rows, with a matrix for each layer's fields as ``work``."""
    (weights, visible_bias, hidden_bias), (down, up), base = layers, work, path.base
    for step in range(len(path.betas) - 1):
        old, beta = path.betas[step], path.betas[step + 1]
        affine(chains.states, ZERO, weights, hidden_bias, up)
        for row in range(len(up)):
            if beta != old:
                gap = full(up, 0, LANES)
                for column in range(0, len(weights), LANES):
                    excess = load(visible_bias, column, LANES) - load(base, column, LANES)
                    gap += excess * load(chains.states, (row, column), LANES)
                rise = (beta - old) * gap + _rise(up[row], n_hidden, old, beta)
                chains.log_weights[row] += total(rise)
            for column in range(0, n_hidden, PANEL):
                uniform = uniforms(path.key, 2 * step, path.first + row, column, up)
                store(up, (row, column), bernoulli(beta * load(up, (row, column), PANEL), uniform))
        bits_affine(up, n_hidden, weights, visible_bias, down, ZERO)
        for row in range(len(down)):
            for column in range(0, len(weights), PANEL):
                start = load(base, column, PANEL)
                field = start + beta * (load(down, (row, column), PANEL) - start)
                uniform = uniforms(path.key, 2 * step + 1, path.first + row, column, up)
                _redraw(chains, (row, column), field, uniform)
