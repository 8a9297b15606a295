"""Parallel tempering: ladders of Gibbs chains that exchange their states."""

import math

from ...bits.exchange import Rungs
from ...ising.couplings import Adjacency
from ...layout import Array
from ...rbm.layers import Layers
from ..arrays import put, xp
from ..maths.functions import HALF, ONE, ZERO, sigmoid, softplus
from ..maths.philox import uniform
from ..runtime import WARP, cuda, kernel, on_threads, on_warps, warp_max, warp_sum
from .tempering import lanes_pull


@kernel
def _ising_exchange(
    indptr: Array,
    neighbours: Array,
    couplings: Array,
    fields: Array,
    base: Array,
    betas: Array,
    states: Array,
    swaps: Array,
    key: int,
    steps: tuple[int, int],
    first: int,
) -> None:
    """Give a warp to each ladder. Every lane writes each new bit, so none waits to read it."""
    lane, graph, width = cuda.grid(1) % WARP, (indptr, neighbours, couplings), len(fields)
    for ladder in range(cuda.grid(1) // WARP, len(swaps), cuda.gridsize(1) // WARP):
        for step in range(steps[0], steps[1]):
            colder = ZERO
            for level in range(len(betas)):
                row, gap = ladder * len(betas) + level, ZERO
                for site in range(width):
                    pull = warp_sum(lanes_pull(graph, states, row, site, lane))
                    chance = sigmoid(base[site] + betas[level] * (fields[site] + pull - base[site]))
                    drawn = uniform(key, 2 * step, level * width + site, first + ladder) < chance
                    states[row, site] = ONE if drawn else ZERO
                for site in range(width):
                    pull = warp_sum(lanes_pull(graph, states, row, site, lane))
                    gap += (HALF * pull + fields[site] - base[site]) * states[row, site]
                if level > 0 and (level + step) % 2 == 1:
                    gain = min((betas[level - 1] - betas[level]) * (gap - colder), ZERO)
                    taken = uniform(key, 2 * step + 1, level, first + ladder) < math.exp(gain)
                    for site in range(width if taken else 0):
                        cold = states[row - 1, site]
                        hot = warp_max(states[row, site])  # so that all have read before any writes
                        states[row - 1, site], states[row, site] = hot, cold
                    if taken and level == 1 and lane == 0:
                        swaps[ladder] += ONE
                colder = gap


def ising_exchange(
    graph: Adjacency, fields: Array, spins: Array, rungs: Rungs, swaps: Array
) -> None:
    """Step ladders stored levels by sites by ladders, all in one launch."""
    by_ladder = xp.ascontiguousarray(spins.transpose(2, 0, 1))
    settings = fields, rungs.base, put(rungs.betas).astype(fields.dtype)
    states, clock = by_ladder.reshape(-1, spins.shape[1]), (rungs.key, rungs.steps, rungs.first)
    on_warps(_ising_exchange, len(swaps), *graph, *settings, states, swaps, *clock)
    spins[:] = by_ladder.transpose(1, 2, 0)


@kernel
def _draw_tempered(
    fields: Array, base: Array, betas: Array, width: int, key: int, clock: int, top: int
) -> None:
    """Replace the model's own fields by bits, each row at its level's temperature."""
    for cell in range(cuda.grid(1), fields.size, cuda.gridsize(1)):
        row, unit = cell // fields.shape[1], cell % fields.shape[1]
        chance = sigmoid(base[unit] + betas[row % len(betas)] * (fields[row, unit] - base[unit]))
        on = unit < width and uniform(key, clock, top + row, unit) < chance
        fields[row, unit] = ONE if on else ZERO


@kernel
def _offer(
    fields: Array, gaps: Array, betas: Array, swaps: Array, key: int, step: int, top: int
) -> None:
    """Give a warp to each pair, and exchange its hidden fields if the offer is taken."""
    lane = cuda.grid(1) % WARP
    for cold in range(cuda.grid(1) // WARP, len(fields), cuda.gridsize(1) // WARP):
        level = cold % len(betas)
        if (level + step) % 2 == 0 and level + 1 < len(betas):
            low, high, gain = betas[level + 1], betas[level], ZERO
            for unit in range(lane, fields.shape[1], WARP):
                own, other = fields[cold, unit], fields[cold + 1, unit]
                gain += softplus(high * other) - softplus(low * other)
                gain -= softplus(high * own) - softplus(low * own)
            gain = warp_sum(gain) + (high - low) * (gaps[cold + 1] - gaps[cold])
            if uniform(key, 3 * step + 1, top + cold, 0) < math.exp(min(gain, ZERO)):
                for unit in range(lane, fields.shape[1], WARP):
                    own = fields[cold, unit]
                    fields[cold, unit] = fields[cold + 1, unit]
                    fields[cold + 1, unit] = own
                if level == 0 and lane == 0:
                    swaps[cold // len(betas)] += ONE


def rbm_exchange(
    layers: Layers,
    n_hidden: int,
    hidden: Array,
    rungs: Rungs,
    swaps: Array,
    work: tuple[Array, Array],
) -> None:
    """Step ladders of hidden states, each in adjacent rows. cuBLAS shares out each product."""
    (weights, visible_bias, hidden_bias), zeros = layers, work[1]
    width, betas = len(weights), put(rungs.betas).astype(weights.dtype)
    key, top, excess = rungs.key, rungs.first * len(betas), (visible_bias - rungs.base)[:width]
    for step in range(*rungs.steps):
        visible = hidden[:, :n_hidden] @ weights[:, :n_hidden].T + visible_bias[:width]
        on_threads(
            _draw_tempered, visible.size, visible, rungs.base, betas, width, key, 3 * step, top
        )
        xp.add(visible @ weights, hidden_bias, out=hidden)
        on_warps(_offer, len(hidden), hidden, visible @ excess, betas, swaps, key, step, top)
        on_threads(
            _draw_tempered, hidden.size, hidden, zeros, betas, n_hidden, key, 3 * step + 2, top
        )
