"""An RBM's conditional distribution over a subset of visible units, summed over all its states.

Hidden unit j gives a state s the factor 1 + exp(a_j) T[j, s], where T[j, s] = exp(w_j.(s - 1/2)) is
the same for every row. So a state costs two multiplications a unit, and no exponential. T covers a
subset's first few bits, and each state of the others is a separate pass.

Lanes are rows of the data, so ``spins`` and ``fields`` are units by rows.
"""

import math
from typing import Any, NamedTuple

from ..bits.subsets import fold
from ..jit import inline, kernel, subroutine
from ..layout import Array, zeros
from ..maths.functions import LN2, exp, exp_or_zero, log, maximum, sigmoid, softplus, split, tail
from ..maths.simd import LANES, add_to, full, lane_numbers, load, store, to_float, total, where
from ..maths.vector import Lanes
from .flips import weight_limit
from .layers import Layers

_TABLE_BITS = 8


class Work(NamedTuple):
    """One thread's tables, for one size of subset. The last axis is rows, after the first three."""

    budget: float  # how far the log of a product may stray before it is renormalised
    growth: Array  # T; its last row is the visible biases' part of each state's score
    reach: Array  # a bound on the |log| of each unit's factor
    softplus: Array  # of every row's hidden fields
    off_means: Array  # every row's probability that each hidden unit is off
    off: Array  # 1 and exp(a), divided by the larger of the two
    on: Array
    shifts: Array  # from the row's bits to the middle of the table's states
    scores: Array  # of the table's states
    spare: Array
    means: Array  # the weighted probability of each bit being on
    marginals: Array


def largest_weight(size: int, dtype: Any) -> float:
    """Return the greatest |w| at which two factors can be multiplied."""
    return 4 * (weight_limit(dtype) - 1) / min(size, _TABLE_BITS)


def new_work(size: int, n_hidden: int, n_rows: int, dtype: Any) -> Work:
    """Allocate tables for subsets of ``size`` bits. Units go in pairs, so one may be padding."""
    n_states, n_units = 1 << min(size, _TABLE_BITS), n_hidden + n_hidden % 2
    heights = n_units, n_units, size, n_states, n_states, size, size
    return Work(
        4 * weight_limit(dtype),
        zeros(n_units + 1, n_states, dtype, LANES),
        zeros(1, n_units, dtype, multiple=1)[0],
        zeros(n_units, n_rows, dtype, LANES),
        zeros(n_units, n_rows, dtype, LANES),
        *(zeros(height, LANES, dtype, LANES) for height in heights),
    )


@subroutine
def _fill_growth(sites: Array, layers: Layers, work: Work) -> None:
    weights, visible_bias, _ = layers
    last = len(work.reach)
    for unit in range(last + 1):
        for start in range(0, work.growth.shape[1], LANES):
            states, sums, reach = lane_numbers(LANES) + start, full(weights, 0, LANES), LN2
            for k in range(min(len(sites), _TABLE_BITS)):
                weight = weights[sites[k], unit] if unit < last else visible_bias[sites[k]]
                sums += weight * (to_float(states >> k & 1, weights) - 0.5)
                reach += abs(weight) / 2
            store(work.growth, (unit, start), exp(sums) if unit < last else sums)
            if unit < last:
                work.reach[unit] = reach


@inline
def _multiply_factors(work: Work) -> None:
    """Leave each state's product in ``spare``, and the log of what is split off in its score."""
    products, spent = work.spare, 0.0
    for unit in range(0, len(work.reach), 2):
        reach = work.reach[unit] + work.reach[unit + 1]
        if spent + reach > work.budget:
            for state in range(len(products)):
                mantissa, exponent = split(load(products, (state, 0), LANES))
                store(products, (state, 0), mantissa)
                add_to(work.scores, (state, 0), LN2 * exponent)
            spent = 0.0
        spent += reach
        off, on = load(work.off, (unit, 0), LANES), load(work.on, (unit, 0), LANES)
        next_off, next_on = (
            load(work.off, (unit + 1, 0), LANES),
            load(work.on, (unit + 1, 0), LANES),
        )
        growth, next_growth = work.growth[unit], work.growth[unit + 1]
        for state in range(len(products)):
            factors = (off + on * growth[state]) * (next_off + next_on * next_growth[state])
            store(products, (state, 0), factors * load(products, (state, 0), LANES))


@subroutine
def _fill_scores(
    sites: Array, rest: int, layers: Layers, data: tuple[Array, Array], column: int, work: Work
) -> None:
    """Write log p(state) - log p(row), for the states whose later bits spell ``rest``."""
    (weights, visible_bias, _), (spins, fields) = layers, data
    offset = full(spins, 0, LANES)
    for k in range(len(sites)):
        middle = 0.5 if k < _TABLE_BITS else float(rest >> (k - _TABLE_BITS) & 1)
        shift = middle - load(spins, (sites[k], column), LANES)
        store(work.shifts, (k, 0), shift)
        offset += visible_bias[sites[k]] * shift
    for unit in range(len(work.reach)):
        field = load(fields, (unit, column), LANES)
        for k in range(len(sites)):
            field += weights[sites[k], unit] * load(work.shifts, (k, 0), LANES)
        offset += maximum(field, 0) - load(work.softplus, (unit, column), LANES)
        small = tail(field)
        store(work.off, (unit, 0), where(field > 0, small, 1))
        store(work.on, (unit, 0), where(field > 0, 1, small))
    for state in range(len(work.scores)):
        store(work.scores, (state, 0), offset + work.growth[len(work.reach), state])
        store(work.spare, (state, 0), full(spins, 1, LANES))
    _multiply_factors(work)
    for state in range(len(work.scores)):
        add_to(work.scores, (state, 0), log(load(work.spare, (state, 0), LANES)))


@inline
def _add_to_sum(scores: Array, top: Lanes, sums: Lanes) -> tuple[Lanes, Lanes]:
    """Add the scores' exponentials to exp(top) * sums."""
    higher = top
    for state in range(len(scores)):
        higher = maximum(higher, load(scores, (state, 0), LANES))
    sums *= exp_or_zero(top - higher)
    for state in range(len(scores)):
        sums += exp_or_zero(load(scores, (state, 0), LANES) - higher)
    return higher, sums


@inline
def _bit_sums(table: Array, rest: int, out: Array) -> Lanes:
    """Write each bit's sum over the states that have it on, and return the sum over all."""
    fold(table, min(len(out), _TABLE_BITS), out)
    mass = load(table, (0, 0), LANES)
    for k in range(_TABLE_BITS, len(out)):
        store(out, (k, 0), mass * (rest >> (k - _TABLE_BITS) & 1))
    return mass


@inline
def _add_gradients(
    sites: Array, rest: int, spins: Array, column: int, work: Work, gradients: Layers
) -> None:
    """Add the gradients, given the states' weighted probabilities in place of their scores."""
    by_weight, by_visible, by_field = gradients
    for state in range(len(work.scores)):
        store(work.spare, (state, 0), load(work.scores, (state, 0), LANES))
    mass = _bit_sums(work.spare, rest, work.means)
    for k in range(len(sites)):
        own = load(spins, (sites[k], column), LANES)
        by_visible[sites[k]] += total(load(work.means, (k, 0), LANES) - own * mass)
    for unit in range(len(work.reach)):
        off, on = load(work.off, (unit, 0), LANES), load(work.on, (unit, 0), LANES)
        growth = work.growth[unit]
        for state in range(len(work.scores)):
            chance = load(work.scores, (state, 0), LANES)
            store(work.spare, (state, 0), chance / (off + on * growth[state]))
        unit_off = off * _bit_sums(work.spare, rest, work.marginals)
        before = mass * load(work.off_means, (unit, column), LANES)
        add_to(by_field, (unit, column), before - unit_off)
        for k in range(len(sites)):  # E[(s - x) h]: the fields' gradient carries the rest
            both = load(work.means, (k, 0), LANES) - off * load(work.marginals, (k, 0), LANES)
            own = load(spins, (sites[k], column), LANES)
            by_weight[sites[k], unit] += total(both - own * (mass - unit_off))


@kernel
def conditionals(
    subsets: Array,
    layers: Layers,
    data: tuple[Array, Array],
    weights: Array,
    work: Work,
    losses: Array,
    gradients: Layers,
) -> None:
    """Add each row's -log p(a subset | the rest), for each row of ``subsets``.

    ``data`` is the bits and the hidden fields. Unless ``weights`` is empty, the weighted loss's
    derivatives by the weights, the visible biases and the fields are added to ``gradients``.
    """
    (spins, fields), n_passes = data, 1 << max(0, subsets.shape[1] - _TABLE_BITS)
    for unit in range(len(work.reach)):
        for column in range(0, len(losses), LANES):
            field = load(fields, (unit, column), LANES)
            store(work.softplus, (unit, column), softplus(field))
            store(work.off_means, (unit, column), sigmoid(-field))
    for subset in range(len(subsets)):
        sites = subsets[subset]
        _fill_growth(sites, layers, work)
        for column in range(0, len(losses), LANES):
            top, sums = full(spins, -math.inf, LANES), full(spins, 0, LANES)
            for rest in range(n_passes):
                _fill_scores(sites, rest, layers, data, column, work)
                top, sums = _add_to_sum(work.scores, top, sums)
            add_to(losses, column, top + log(sums))
            for rest in range(n_passes if len(weights) else 0):
                if n_passes > 1:  # a table of every state could take hundreds of megabytes
                    _fill_scores(sites, rest, layers, data, column, work)
                scale = load(weights, column, LANES) / sums
                for state in range(len(work.scores)):
                    score = load(work.scores, (state, 0), LANES)
                    store(work.scores, (state, 0), scale * exp_or_zero(score - top))
                _add_gradients(sites, rest, spins, column, work, gradients)
