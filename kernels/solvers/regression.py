"""One point on the lasso path of a linear, Poisson, logistic or multinomial regression.

It takes proximal Newton steps in the members: the slopes, of any class, that are not zero or have
asked to enter. The rest are checked before the point is accepted. A member gets its row of the
Hessian when it joins, and the Hessian is kept until the steps have cost more than a new one would.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import inline, kernel, subroutine
from ..layout import Array
from ..maths.functions import exp, log, maximum
from ..maths.simd import full, load, store, total
from .active_set import Quadratic, add_multiple, hold, make_room, minimise, release, violations
from .bit_columns import OCTET

LINEAR, POISSON, LOGISTIC = range(3)
_RIDGE = 1e-9  # in the Hessian, for a slope whose cases are all but certain
_MOST_HALVINGS = 30
_MEMBERS_A_STEP = 6  # a Hessian costs about as much as one step for each so many members
_YOUNG = 3  # steps, for which any Hessian is kept
_ROUNDING = 1e-13
_COUNT, _AGE = range(2)


class Regression(NamedTuple):
    """A problem, and a place on its path. Vectors are padded with zeros to whole panels."""

    family: int  # a lone logistic class is set against one whose logit is 0
    design: Array  # a row for each predictor, and one of ones
    weights: Array  # of the cases, which add up to 1
    targets: Array  # times the weights, for each class
    penalty_factor: Array  # scales each predictor's penalty, and is infinite to leave it out
    slopes: Array  # for each class
    by_case: Array  # for each class: the logits, means, residuals, and the means in the Hessian
    scratch: Array  # two rows for the cases
    places: Array  # each slope's among the members, or -1
    members: Array  # each one's class and predictor
    model: Quadratic  # in the members. Of several classes' intercepts, the last stays as it is.
    state: Array  # the count of members, and the Hessian's age in steps


@subroutine
def _dot(first: Array, second: Array) -> float:
    a = b = c = d = full(first, 0, OCTET)
    for k in range(0, len(first), 4 * OCTET):
        a += load(first, k, OCTET) * load(second, k, OCTET)
        b += load(first, k + OCTET, OCTET) * load(second, k + OCTET, OCTET)
        c += load(first, k + 2 * OCTET, OCTET) * load(second, k + 2 * OCTET, OCTET)
        d += load(first, k + 3 * OCTET, OCTET) * load(second, k + 3 * OCTET, OCTET)
    return total((a + b) + (c + d))


@subroutine
def _evaluate(problem: Regression) -> float:
    """Return the loss of the logits, and write their means and residuals."""
    logits, means, residuals = problem.by_case[0], problem.by_case[1], problem.by_case[2]
    losses = zero = full(logits, 0, OCTET)
    for k in range(0, len(problem.weights), OCTET):
        weight, top, share = load(problem.weights, k, OCTET), load(logits, (0, k), OCTET), zero + 1
        if problem.family == LOGISTIC:
            top = maximum(top, zero) if len(logits) == 1 else top
            for own in range(1, len(logits)):
                top = maximum(top, load(logits, (own, k), OCTET))
            norm = exp(-top) if len(logits) == 1 else zero
            for own in range(len(logits)):
                odds = exp(maximum(load(logits, (own, k), OCTET) - top, zero - 100))
                store(means, (own, k), odds)
                norm += odds
            cumulant, share = top + log(norm), 1 / norm
        else:
            cumulant = exp(top) if problem.family == POISSON else top * top / 2
            store(means, (0, k), cumulant if problem.family == POISSON else top)
        losses += weight * cumulant
        for own in range(len(logits)):
            mean = share * load(means, (own, k), OCTET)
            target = load(problem.targets, (own, k), OCTET)
            losses -= target * load(logits, (own, k), OCTET)
            store(means, (own, k), mean)
            store(residuals, (own, k), weight * mean - target)
    return total(losses)


@subroutine
def _admit(problem: Regression, own: int, predictor: int) -> None:
    """Make a slope a member. Its case's curvature with class c is mean * (is c own - c's mean)."""
    place, frozen, hessian = problem.state[_COUNT], problem.by_case[3], problem.model.hessian
    scaled, tilted, is_logistic = problem.scratch[0], problem.scratch[1], problem.family == LOGISTIC
    problem.members[place, 0], problem.members[place, 1] = own, predictor
    problem.places[own, predictor], problem.state[_COUNT] = place, place + 1
    for k in range(0, len(scaled), OCTET):
        values = load(problem.weights, k, OCTET) * load(problem.design, (predictor, k), OCTET)
        values = values if problem.family == LINEAR else values * load(frozen, (own, k), OCTET)
        store(scaled, k, values)
    make_room(problem.model, place, place + 1)
    for other in range(len(frozen)):
        for k in range(0, len(scaled), OCTET):
            tilt = 1.0 * (other == own) - 1.0 * is_logistic * load(frozen, (other, k), OCTET)
            store(tilted, k, tilt * load(scaled, k, OCTET))
        for k in range(place + 1):
            if problem.members[k, 0] == other:
                entry = _dot(tilted, problem.design[problem.members[k, 1]])
                hessian[k, place] = hessian[place, k] = entry
    hessian[place, place] += _RIDGE
    is_intercept = predictor == len(problem.penalty_factor)
    problem.model.scales[place] = 1 if is_intercept else problem.penalty_factor[predictor]
    problem.model.signs[place] = 0
    if is_intercept:
        release(problem.model, place + 1, place)


@inline
def _renew(problem: Regression) -> None:
    """Make the Hessian for this point, with the intercepts and the slopes that are not zero."""
    problem.state[_COUNT] = problem.state[_AGE] = 0
    for own in range(len(problem.slopes)):
        for k in range(0, len(problem.weights), OCTET):
            store(problem.by_case[3], (own, k), load(problem.by_case[1], (own, k), OCTET))
    for own in range(problem.model.n_intercepts):
        _admit(problem, own, len(problem.penalty_factor))
    for own in range(len(problem.slopes)):
        for j in range(len(problem.penalty_factor)):
            problem.places[own, j] = -1
            if problem.slopes[own, j]:
                _admit(problem, own, j)


@inline
def _has_room(problem: Regression) -> bool:
    return problem.state[_COUNT] < len(problem.members)


@inline
def _admit_violators(problem: Regression, threshold: float) -> bool:
    """Make members of the slopes whose scaled gradient passes a threshold; say if any did."""
    found = False
    for own in range(len(problem.slopes)):
        for j, penalty_factor in enumerate(problem.penalty_factor):
            if problem.places[own, j] < 0 and penalty_factor < math.inf:
                pull = abs(_dot(problem.design[j], problem.by_case[2, own]))
                found |= pull > threshold * penalty_factor
                if pull > threshold * penalty_factor and _has_room(problem):
                    _admit(problem, own, j)
    return found


@inline
def _screen(problem: Regression, penalty: float) -> float:
    """Give the model the members' point and gradient, and return how far that is from optimal."""
    model, count = problem.model, problem.state[_COUNT]
    for k in range(count):
        own, j = problem.members[k, 0], problem.members[k, 1]
        sign = np.sign(problem.slopes[own, j]) if k >= model.n_intercepts else 0.0
        if sign and not model.signs[k]:
            release(model, count, k)
        elif model.signs[k] and not sign:
            hold(model, count, k)
        model.signs[k], model.point[k] = sign, problem.slopes[own, j]
        model.gradient[k] = _dot(problem.design[j], problem.by_case[2, own])
    free, held, _ = violations(model, model.gradient, count, penalty)
    return max(free, held)


@subroutine
def _norm(model: Quadratic, count: int) -> float:
    norm = 0.0
    for k in range(model.n_intercepts, count):
        norm += model.scales[k] * abs(model.point[k])
    return norm


@inline
def _step(problem: Regression, loss: float, penalty: float, tolerance: float) -> float:
    """Move to the minimum of the quadratic model, or as far as helps, and return the loss."""
    model, count, members = problem.model, problem.state[_COUNT], problem.members
    ceiling = loss + penalty * _norm(model, count)
    minimise(model, count, penalty, tolerance / 2, 2 * count)
    for k in range(count):
        model.move[k] = model.point[k] - problem.slopes[members[k, 0], members[k, 1]]
    problem.state[_AGE] += problem.family != LINEAR
    for halvings in range(_MOST_HALVINGS):
        share = -(0.5**halvings) if halvings else 1.0
        for k in range(count):
            own, j, move = members[k, 0], members[k, 1], model.move[k]
            if move:
                add_multiple(share * move, problem.design[j], problem.by_case[0, own])
                problem.slopes[own, j] = model.point[k] = model.point[k] + min(share, 0) * move
        loss = _evaluate(problem)
        if loss + penalty * _norm(model, count) <= ceiling + _ROUNDING * (1 + abs(ceiling)):
            break
        problem.state[_AGE] += count + _YOUNG
    return loss


@kernel
def settle(
    problem: Regression, penalty: float, tolerance: float, most_steps: int
) -> tuple[float, bool]:
    """Minimise the penalised loss. Return the loss, and whether that is done.

    Between calls, slopes that are not zero may be changed.
    """
    for own in range(len(problem.slopes)):
        logits = problem.by_case[0, own]
        for k in range(0, len(logits), OCTET):
            store(logits, k, full(logits, 0, OCTET))
        for j in range(len(problem.design)):
            if problem.slopes[own, j]:
                add_multiple(problem.slopes[own, j], problem.design[j], logits)
    loss, state = _evaluate(problem), problem.state
    for _ in range(most_steps):
        if not state[_COUNT] or (state[_AGE] - _YOUNG) * _MEMBERS_A_STEP > state[_COUNT]:
            _renew(problem)
        if _screen(problem, penalty) > tolerance:
            loss = _step(problem, loss, penalty, tolerance)
        elif not _admit_violators(problem, penalty + tolerance):
            return loss, True
    return loss, False
