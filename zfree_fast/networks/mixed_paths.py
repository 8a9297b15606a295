"""The lasso path of one regression on real predictors, and its best point by EBIC."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from ..kernels import layout
from ..kernels.layout import Array
from ..kernels.solvers.active_set import Quadratic
from ..kernels.solvers.lasso_path import (
    FEWEST_POINTS,
    LEAST_GAIN,
    MOST_EXPLAINED,
    N_POINTS,
    is_left_behind,
)
from ..kernels.solvers.regression import LINEAR, POISSON, Regression, settle
from ..runtime.interrupts import interruptible

_TOLERANCE = 1e-5  # The optimality conditions may be violated by this share of the penalty.
_ROUNDING = 1e-12
_STEPS_PER_CALL = 20
_MOST_CALLS = 20  # A point that needs more kernel calls counts as unconverged.
_MOST_MEMBERS = 4096  # This limits the size of the active set.
_CHANCE_GAIN = 1.5  # A free slope takes 1 off the deviance by chance, and a selected one more.
_DECISIVE_DEVIANCE = 10  # A smaller difference does not overrule mgm's choice.


class Design(NamedTuple):
    """Standardised predictors as padded rows, of which the last is ones, and the cases' shares."""

    rows: Array
    weights: Array


class Choice(NamedTuple):
    """A point on a path, with three scores that are each for one case."""

    slopes: Array  # There is a row for each class, without its intercept.
    penalty: float
    converged: bool
    by_predictor: float  # This EBIC charges for each predictor that has any slope.
    by_slope: float  # This EBIC charges for each slope.
    adjusted: float  # This is the deviance plus what chance alone would have taken off it.


def _start(
    design: Design, family: int, targets: Array, penalty_factor: Array
) -> tuple[Regression, float]:
    """Return the problem at the best intercepts, and the least loss that any model could have."""
    size, n_cases = design.rows.shape
    n_classes = len(targets)

    def zeros(count: int, length: int) -> Array:
        return layout.zeros(count, length, np.float64)

    weighted, slopes = zeros(n_classes, n_cases), zeros(n_classes, size)
    weighted[:, : targets.shape[1]] = targets * design.weights[: targets.shape[1]]
    means, values = weighted.sum(axis=1), targets[0]
    if family == LINEAR:
        slopes[:, size - 1] = means
        floor = -(values**2) / 2
    elif family == POISSON:
        slopes[:, size - 1] = np.log(means)
        floor = values - xlogy(values, values)
    else:
        slopes[:, size - 1] = np.log(means / (1 - means * (n_classes == 1)))
        floor = 0 * values
    most = min(n_classes * size, _MOST_MEMBERS)
    matrices = (layout.empty(most, most, np.float64) for _ in range(2))
    problem = Regression(
        family,
        design.rows,
        design.weights,
        targets=weighted,
        penalty_factor=penalty_factor,
        slopes=slopes,
        by_case=zeros(4 * n_classes, n_cases).reshape(4, n_classes, n_cases),
        scratch=zeros(2, n_cases),
        places=np.empty((n_classes, size), np.int64),
        members=np.empty((most, 2), np.int64),
        model=Quadratic._make((*matrices, *zeros(6, most), max(1, n_classes - 1))),
        state=np.zeros(2, np.int64),
    )
    return problem, float(np.einsum("n,n", floor, design.weights[: len(floor)]))


def _settled(problem: Regression, penalty: float) -> tuple[float, bool]:
    tolerance = _TOLERANCE * penalty + _ROUNDING
    for _ in interruptible(range(_MOST_CALLS)):
        loss, converged = settle(problem, penalty, tolerance, _STEPS_PER_CALL)
        if converged:
            break
    return loss, converged


def _is_last(family: int, losses: list[float]) -> bool:
    """Return whether glmnet would end a path here. Each family has its own measure of a gain."""
    null, loss = losses[0], losses[-1]
    explained = null - loss
    if len(losses) < FEWEST_POINTS:
        return False
    if family == POISSON:
        levelled = losses[-FEWEST_POINTS] - loss < 10 * LEAST_GAIN * explained
    else:
        levelled = losses[-2] - loss < LEAST_GAIN * (explained if family == LINEAR else null)
    return levelled or explained > MOST_EXPLAINED * null or len(losses) == N_POINTS


def best_point(
    design: Design,
    family: int,
    targets: Array,
    penalty_factor: Array,
    n_cases: float,
    price: float,
    ratio: float,
) -> Choice:
    """Regress a row of ``targets`` for each class, or one row for two classes.

    A predictor's penalty is in proportion to its ``penalty_factor``, which is infinite to leave it
    out, and its price to the square of that. Each penalty is ``ratio`` times the one before.

    mgm's price for a predictor buys a slope for every class, so that with many classes or few cases
    noise alone repays it. If that choice gains less than chance could, each slope pays instead.
    """
    problem, floor = _start(design, family, targets, penalty_factor)
    every, slopes = problem.slopes, problem.slopes[:, : len(penalty_factor)]
    costs = np.where(penalty_factor < np.inf, penalty_factor**2, 0)

    def scored(penalty: float, converged: bool) -> Choice:
        counts = np.minimum((slopes != 0).sum(axis=0), problem.model.n_intercepts)
        deviance, size = 2 * losses[-1], costs @ counts
        adjusted = deviance + _CHANCE_GAIN * size / max(n_cases - size, _ROUNDING)
        by_predictor = deviance + price * (costs @ (counts > 0))
        by_slope = deviance + price * size
        return Choice(slopes.copy(), penalty, converged, by_predictor, by_slope, adjusted)

    pulls = abs(np.einsum("jn,kn->kj", design.rows[:-1], problem.targets)) / penalty_factor
    penalty = float(pulls.max(initial=0))
    losses = [settle(problem, 0.0, 0.0, 0)[0] - floor]
    best = strict = scored(penalty, True)
    before = every.copy()
    while penalty > _ROUNDING and not _is_last(family, losses):
        penalty *= ratio
        guess = 2 * every - before  # The warm start extrapolates the last two points.
        before = every.copy()
        every[:] = np.where(guess * every > 0, guess, every)
        loss, converged = _settled(problem, penalty)
        losses.append(loss - floor)
        point = scored(penalty, converged)
        best = min(best, point, key=attrgetter("by_predictor"))
        strict = min(strict, point, key=attrgetter("by_slope"))
        excess = max(point.by_predictor - best.by_predictor, point.adjusted - strict.adjusted)
        if is_left_behind(excess, max(losses[-2] - losses[-1], 0.0), price):
            break
    best = strict if n_cases * (best.adjusted - strict.adjusted) > _DECISIVE_DEVIANCE else best
    if len(targets) > 1:  # Of the equally good shifts of a predictor's slopes, glmnet takes this.
        best.slopes[:] -= np.median(best.slopes, axis=0)
    return best
