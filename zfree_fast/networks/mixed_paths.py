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

_TOLERANCE = 1e-5  # for violations of optimality, over the penalty
_ROUNDING = 1e-12
_STEPS, _MOST_CALLS = 20, 20  # in a call, and for a point
_MOST_MEMBERS = 4096
_CHANCE = 1.5  # a free slope takes 1 off the deviance by chance, and a selected one somewhat more
_DECISIVE = 10  # a difference in deviance


class Design(NamedTuple):
    """Standardised predictors as padded rows, of which the last is ones, and the cases' shares."""

    rows: Array
    weights: Array


class Choice(NamedTuple):
    """A point on a path."""

    slopes: Array  # for each class, without the intercepts
    penalty: float
    converged: bool
    by_predictor: float  # EBIC, with a price for each predictor that has any slope
    by_slope: float  # EBIC, with a price for each slope
    earned: float  # the deviance without what chance could take off. All three are for one case.


def _start(
    design: Design, family: int, targets: Array, penalty_factor: Array
) -> tuple[Regression, float]:
    """Return the problem at the best intercepts, and the least loss that any model could have."""
    (size, n_cases), n_classes = design.rows.shape, len(targets)

    def zeros(count: int, length: int) -> Array:
        return layout.zeros(count, length, np.float64)

    weighted, slopes = zeros(n_classes, n_cases), zeros(n_classes, size)
    weighted[:, : targets.shape[1]] = targets * design.weights[: targets.shape[1]]
    means, values = weighted.sum(axis=1), targets[0]
    if family == LINEAR:
        slopes[:, size - 1], floor = means, -(values**2) / 2
    elif family == POISSON:
        slopes[:, size - 1], floor = np.log(means), values - xlogy(values, values)
    else:
        slopes[:, size - 1], floor = np.log(means / (1 - means * (n_classes == 1))), 0 * values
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
    for _ in interruptible(range(_MOST_CALLS)):
        loss, converged = settle(problem, penalty, _TOLERANCE * penalty + _ROUNDING, _STEPS)
        if converged:
            break
    return loss, converged


def _is_last(family: int, losses: list[float]) -> bool:
    """Return whether glmnet would end a path here. Each family has its own measure of a gain."""
    null, loss, explained = losses[0], losses[-1], losses[0] - losses[-1]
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

    A predictor's penalty is in proportion to its ``penalty_factor``, which is infinite to leave it out, and
    its price to the square of that. Each penalty is ``ratio`` times the one before.

    mgm's price for a predictor buys a slope for every class, so that with many classes or few cases
    noise alone repays it. If that choice gains less than chance could, each slope pays instead.
    """
    problem, floor = _start(design, family, targets, penalty_factor)
    every, slopes = problem.slopes, problem.slopes[:, : len(penalty_factor)]
    costs = np.where(penalty_factor < np.inf, penalty_factor**2, 0)

    def scored(penalty: float, converged: bool) -> Choice:
        counts = np.minimum((slopes != 0).sum(axis=0), problem.model.n_intercepts)
        deviance, size = 2 * losses[-1], costs @ counts
        earned = deviance + _CHANCE * size / max(n_cases - size, _ROUNDING)
        ebics = deviance + price * (costs @ (counts > 0)), deviance + price * size
        return Choice(slopes.copy(), penalty, converged, *ebics, earned)

    pulls = abs(np.einsum("jn,kn->kj", design.rows[:-1], problem.targets)) / penalty_factor
    penalty, losses = float(pulls.max(initial=0)), [settle(problem, 0.0, 0.0, 0)[0] - floor]
    best = strict = scored(penalty, True)
    before = every.copy()
    while penalty > _ROUNDING and not _is_last(family, losses):
        penalty, guess, before = ratio * penalty, 2 * every - before, every.copy()
        every[:] = np.where(guess * every > 0, guess, every)
        loss, converged = _settled(problem, penalty)
        losses.append(loss - floor)
        point = scored(penalty, converged)
        best = min(best, point, key=attrgetter("by_predictor"))
        strict = min(strict, point, key=attrgetter("by_slope"))
        excess = max(point.by_predictor - best.by_predictor, point.earned - strict.earned)
        if is_left_behind(excess, max(losses[-2] - losses[-1], 0.0), price):
            break
    best = strict if n_cases * (best.earned - strict.earned) > _DECISIVE else best
    if len(targets) > 1:  # of the equally good shifts of a predictor's slopes, glmnet takes this
        best.slopes[:] -= np.median(best.slopes, axis=0)
    return best
