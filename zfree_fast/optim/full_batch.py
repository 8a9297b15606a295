"""Minimising a penalised mean over all the rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..energy.protocols import Family
from ..kernels.layout import Array
from ..runtime.blocking import Sums
from ..runtime.threads import Threads
from .lbfgs import Iterate, lbfgs
from .vectors import Preconditioner, Vectors

_FLOAT32_TOL = 1e-5  # A tighter tolerance is near the rounding error of float32 gradients.


class Penalty(NamedTuple):
    """The ``l2`` and ``l1`` that one unit of weight bears."""

    l2: float
    l1: float = 0.0


class Descent(NamedTuple):
    """A penalised family, and the point to start from."""

    family: Family[Any]
    start: Array
    penalty: Penalty
    lean: bool = False  # whether L-BFGS is to keep no history
    watch: Callable[[Iterate], None] | None = None  # called with the start and each iterate
    precondition: Preconditioner | None = None


class Solution(NamedTuple):
    """Where a solver stopped."""

    point: Array
    losses: list[float]  # one for each iteration
    residual: float


def arithmetics(tol: float) -> tuple[type[np.floating[Any]], ...]:
    """Return the precisions that `minimise` tries in turn."""
    return (np.float32, np.float64) if tol >= _FLOAT32_TOL else (np.float64,)


def minimise(
    mean: Callable[[Any], Sums],
    descent: Descent,
    engine: Threads,
    max_iter: int,
    tol: float,
    report: Callable[[float], None],
) -> Solution:
    """Run L-BFGS until no slope exceeds ``tol``, in float32 arithmetic while that works.

    If ``start`` is float32, so are the points until then.
    """
    family, start, penalty, lean, watch, precondition = descent
    l1 = penalty.l1 * family.scales[: None if penalty.l1 else 0]
    ridge = penalty.l2, family.scales
    kernels = Vectors(len(start), engine, precondition)

    def function(dtype: DTypeLike, point: Array) -> tuple[float, Array]:
        loss, gradients = mean(family.model(point, dtype))
        return loss, family.pull_back(gradients).astype(point.dtype, copy=False)

    losses: list[float] = []
    for dtype in arithmetics(tol):
        start = start.astype(np.promote_types(start.dtype, dtype), copy=False)
        noise = 8 * float(np.finfo(dtype).eps)
        iterates = lbfgs(
            partial(function, dtype), start, l1, noise, kernels, ridge=ridge, lean=lean
        )
        here = next(iterates)
        if watch and dtype is arithmetics(tol)[0]:
            watch(here)
        while here.residual > tol and len(losses) < max_iter and (there := next(iterates, None)):
            here = there
            losses.append(here.loss)
            report(here.loss)
            if watch:
                watch(here)
        if here.residual <= tol or len(losses) == max_iter:
            break
        start = here.point
    return Solution(here.point, losses or [here.loss], here.residual)
