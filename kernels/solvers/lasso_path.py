"""Lasso paths of logistic regressions, each column on the others, and each path's best point.

A point minimises ``loss + penalty * sum(scales * abs(slopes))`` by proximal Newton steps from the
point before. Only the members, the columns that have passed the strong rule, take part. The rest
are checked before the point is accepted. A Hessian is kept until it has wasted a new one's cost.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import ZERO, inline, kernel, subroutine
from ..layout import Array, empty, zeros
from ..maths.simd import load, store
from .active_set import WIDTH, Quadratic, make_room, minimise, multiply, release, violations
from .bit_columns import OCTET, Columns, column_sums, logistic_loss, logits

N_POINTS = 100
FEWEST_POINTS = 5
LEAST_GAIN, MOST_EXPLAINED = 1e-5, 0.999  # shares of the null loss that end a path
_LOOSE = 1e-2  # violation of optimality, over the penalty, at a point that cannot be the best
_ROUNDING = 1e-13
_MOST_STEPS, _MOST_HALVINGS = 200, 40
_GOOD_STEP = 4.0  # with a new Hessian, a step lowers the log of the violation by about this much
_MEMBERS_A_STEP = 5  # a Hessian costs about as much as one step for each so many members
_GAINS_AHEAD = 10  # times the last gain. Gains fall by a sixth a point, or a tenth near separation.
_SPARE_SLOPES = 2  # that may yet leave
ROWS_A_TURN = 16  # of the Hessian

# The Hessian has ``known`` of the ``size`` members, and its age has cost ``waste`` steps.
_STATE = np.dtype(
    [(name, np.int64) for name in ("node", "point", "steps", "size", "known")]
    + [(name, np.float64) for name in ("penalty", "loss", "last_loss", "null_loss", "waste")]
)


class Choices(NamedTuple):
    """Each path's best point."""

    slopes: Array  # a row for each column, with the intercept last
    penalties: Array
    scores: Array  # twice the loss, and a price for each slope
    lengths: Array  # of the paths
    unconverged: Array  # whether some point ran out of steps


class Terms(NamedTuple):
    """What each column's path is to weigh."""

    ratios: Array  # of each penalty to the one before
    prices: Array  # of a slope, beside twice the loss
    penalty_factor: Array  # for each pair: it scales the slope's penalty, and its square the price
    tolerance: float  # as `_LOOSE` is, at a point that may be the best


class Walk(NamedTuple):
    """A place on a path. Vectors follow ``order``: the intercept, the members, then the rest."""

    state: Array  # one record
    order: Array
    slopes: Array
    gradient: Array
    past: Array  # by column, the slopes and the gradient at the last two points
    lanes: Array  # scratch
    residuals: Array  # for each row
    curvatures: Array  # for each row, now
    frozen: Array  # for each row, as in the Hessian
    model: Quadratic


def new_walk(columns: Columns, node: int) -> Walk:
    """Return a walk that is about to start the path of a column."""
    width, state = len(columns.marginals), np.zeros(1, _STATE)
    state["node"] = node
    slopes, gradient, *vectors = zeros(8, width, np.float64, WIDTH)
    hessian, inverse = (empty(width, width, np.float64, WIDTH) for _ in range(2))
    residuals, curvatures, frozen = empty(3, len(columns.weights), np.float64, OCTET)
    order, lanes = np.empty(width - 1, np.uint32), empty(1, width * OCTET, np.float64)[0]
    past, model = np.zeros((2, 2, width)), Quadratic._make((hessian, inverse, *vectors, 1))
    return Walk(state, order, slopes, gradient, past, lanes, residuals, curvatures, frozen, model)


@subroutine
def _evaluate(columns: Columns, walk: Walk) -> None:
    state = walk.state[0]
    logits(columns.bits, walk.order[: state.size], walk.slopes, walk.residuals)
    state.loss = logistic_loss(columns, state.node, walk.residuals, walk.curvatures)


@subroutine
def _differentiate(columns: Columns, walk: Walk, start: int, stop: int) -> None:
    some, out = walk.order[start:stop], walk.gradient[start:stop]
    column_sums(columns.bits, some, walk.residuals, walk.order[0], walk.lanes, out)


@subroutine
def _admit(walk: Walk, threshold: float) -> bool:
    """Make members of the columns whose scaled gradient passes a threshold; say if any did."""
    state, order, gradient, scales = walk.state[0], walk.order, walk.gradient, walk.model.scales
    before = state.size
    for k in range(before, len(order)):
        if abs(gradient[k]) > threshold * scales[k]:
            to = state.size
            order[k], order[to] = order[to], order[k]
            gradient[k], gradient[to] = gradient[to], gradient[k]
            scales[k], scales[to] = scales[to], scales[k]
            state.size += 1
    return state.size > before


@inline
def _start(columns: Columns, walk: Walk, penalty_factor: Array) -> None:
    """Fit the intercept alone, and find the least penalty at which that is optimal."""
    state, order, scales = walk.state[0], walk.order, walk.model.scales
    for k in range(len(order)):
        order[k] = k - 1 if 0 < k <= state.node else k
        rate = columns.marginals[order[k] if k else state.node]
        scales[k], walk.slopes[k], walk.model.signs[k] = math.sqrt(rate * (1 - rate)), 0, 0
        scales[k] *= penalty_factor[order[k]] if k else 1
    rate = columns.marginals[state.node]
    order[0], walk.slopes[0] = len(order), math.log(rate / (1 - rate))
    state.size, state.known, state.penalty = 1, 0, 0
    _evaluate(columns, walk)
    _differentiate(columns, walk, ZERO, len(order))
    state.null_loss = state.loss
    for k in range(1, len(order)):
        state.penalty = max(state.penalty, abs(walk.gradient[k]) / scales[k])


@inline
def _extend_hessian(columns: Columns, walk: Walk) -> None:
    """Give the Hessian rows for some more members. If it has none, it is for this point."""
    state, model = walk.state[0], walk.model
    known, size = state.known, min(state.size, state.known + ROWS_A_TURN)
    if not known:
        state.waste = 0
        for row in range(0, len(walk.frozen), OCTET):
            store(walk.frozen, row, load(walk.curvatures, row, OCTET))
    make_room(model, known, size)
    for i in range(known, size):
        row = model.hessian[i]
        column_sums(columns.bits, walk.order[: i + 1], walk.frozen, walk.order[i], walk.lanes, row)
        for j in range(i):
            model.hessian[j, i] = row[j]
        if i == 0 or model.signs[i]:
            release(model, i + 1, i)
    state.known = size


@subroutine
def _objective(walk: Walk) -> float:
    state, norm = walk.state[0], 0.0
    for k in range(1, state.size):
        norm += walk.model.scales[k] * abs(walk.slopes[k])
    return state.loss + state.penalty * norm


@subroutine
def _violation(walk: Walk) -> float:
    state = walk.state[0]
    free, held, _ = violations(walk.model, walk.gradient, state.size, state.penalty)
    return max(free, held)


@inline
def _anticipate(walk: Walk) -> None:
    """Expect the quadratic model to err as it would have between the last two points."""
    size, model, last, before = walk.state[0].size, walk.model, walk.past[0], walk.past[1]
    for k in range(size):
        model.move[k] = last[0, walk.order[k]] - before[0, walk.order[k]]
    multiply(model.hessian, model.move, size, model.change)
    for k in range(size):
        model.gradient[k] += last[1, walk.order[k]] - before[1, walk.order[k]] - model.change[k]


@inline
def _step(columns: Columns, walk: Walk, violation: float, tolerance: float) -> None:
    """Move to the minimum of the quadratic model, or as far as lowers the objective."""
    state, model, slopes = walk.state[0], walk.model, walk.slopes
    size, ceiling, tries = state.size, _objective(walk) * (1 + _ROUNDING), _MOST_HALVINGS
    for k in range(size):
        model.point[k], model.gradient[k] = slopes[k], walk.gradient[k]
    if state.steps == 0 and state.point > 1:
        _anticipate(walk)
        tries = 1  # a guess may lead uphill
    minimise(model, size, state.penalty, tolerance / 2 * state.penalty, 2 * size)
    for k in range(size):
        model.move[k], model.point[k] = model.point[k] - slopes[k], slopes[k]
    for halvings in range(tries + 1):
        for k in range(size):
            slopes[k] = model.point[k] + (0.5**halvings * model.move[k] if halvings < tries else 0)
        _evaluate(columns, walk)
        if _objective(walk) <= ceiling:
            break
        state.known = 0
    for k in range(1, size):
        sign = np.sign(slopes[k])
        if sign != model.signs[k]:  # the inverse is for other variables
            model.signs[k], state.known = sign, 0
    _differentiate(columns, walk, ZERO, size)
    state.steps += 1
    state.waste += max(0.0, 1 - math.log(violation / _violation(walk)) / _GOOD_STEP)
    if state.waste * _MEMBERS_A_STEP > size:
        state.known = 0


@inline
def _remember(walk: Walk) -> None:
    past = walk.past
    for k, j in enumerate(walk.order):
        past[1, 0, j], past[0, 0, j] = past[0, 0, j], walk.slopes[k]
        past[1, 1, j], past[0, 1, j] = past[0, 1, j], walk.gradient[k]


@inline
def _keep(walk: Walk, score: float, out: Choices) -> None:
    state = walk.state[0]
    out.scores[state.node], out.penalties[state.node] = score, state.penalty
    for k in range(state.size):
        out.slopes[state.node, walk.order[k]] = walk.slopes[k]


@inline
def _is_last(n_points: int, loss: float, last_loss: float, null_loss: float) -> bool:
    """Return whether glmnet would end a path here."""
    levelled = last_loss - loss < LEAST_GAIN * null_loss
    saturated = loss < (1 - MOST_EXPLAINED) * null_loss
    return (n_points >= FEWEST_POINTS and (levelled or saturated)) or n_points == N_POINTS


@inline
def is_left_behind(excess: float, gain: float, price: float) -> bool:
    """Return whether the rest of a path cannot make up a score's excess over the best."""
    return excess > 2 * _GAINS_AHEAD * gain + _SPARE_SLOPES * price


@kernel
def advance(
    columns: Columns, walk: Walk, stop: int, terms: Terms, turns: int, out: Choices
) -> None:
    """Walk the paths of the columns before ``stop``, for at most so many turns.

    A turn is a step, a point or `ROWS_A_TURN` rows of a Hessian. ``out`` starts as zeros, with
    infinite scores.
    """
    state = walk.state[0]
    for _ in range(turns):
        if state.node == stop:
            return
        ratio, price = terms.ratios[state.node], terms.prices[state.node]
        penalty_factor, count = terms.penalty_factor[state.node], 0.0
        if state.point == 0:
            _start(columns, walk, penalty_factor)
        for k in range(1, state.size):
            count += penalty_factor[walk.order[k]] ** 2 if walk.slopes[k] else 0
        # A point that would lose even with some slopes fewer needs only to lead to the next.
        may_win = 2 * state.loss + (0.9 * count - 3) * price < out.scores[state.node]
        tolerance = (terms.tolerance if may_win else _LOOSE) * state.penalty + _ROUNDING
        violation = _violation(walk)
        if state.point and not violation <= tolerance:  # the first is exact, up to rounding
            if state.known < state.size:
                _extend_hessian(columns, walk)
                continue
            if state.steps < _MOST_STEPS:
                _step(columns, walk, violation, terms.tolerance)
                continue
            out.unconverged[state.node] = True
        _differentiate(columns, walk, state.size, len(walk.order))
        if _admit(walk, state.penalty + tolerance):
            continue
        score = 2 * state.loss + count * price
        if score < out.scores[state.node]:
            _keep(walk, score, out)
        _remember(walk)
        state.point, state.steps = state.point + 1, 0
        excess, gain = score - out.scores[state.node], state.last_loss - state.loss
        is_over = _is_last(state.point, state.loss, state.last_loss, state.null_loss)
        if is_over or state.penalty < _ROUNDING or (excess and is_left_behind(excess, gain, price)):
            out.lengths[state.node] = state.point
            state.node, state.point = state.node + 1, 0
        else:
            _admit(walk, (2 * ratio - 1) * state.penalty)  # the strong rule
            state.penalty, state.last_loss = ratio * state.penalty, state.loss
