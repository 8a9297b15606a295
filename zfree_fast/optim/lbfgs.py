"""L-BFGS, with Andrew and Gao's orthant-wise treatment of an L1 term.

SciPy's L-BFGS-B costs more an iteration than the kernels do, and its line search trusts the last
digits of a loss that float32 arithmetic does not supply.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ..kernels.layout import Array
from .vectors import Vectors

_MOST_TRIALS = 20
# The Wolfe conditions ask a step to lower the loss, and to flatten the slope, by these shares.
_SUFFICIENT_DECREASE = 1e-4
_FLATTENING = 0.1
_FIRST_FACTOR = 0.3  # Memoryless BFGS starts with this multiple of the gradient.


class Iterate(NamedTuple):
    """A point, with what is known there."""

    point: Array
    loss: float  # with both penalties
    bare_loss: float
    gradient: Array  # without the L1 term
    slope: Array  # the least subgradient, which is zero at an optimum
    residual: float  # the largest entry of the slope


class _Step(NamedTuple):
    """A step s, which changes the gradient by y, with the inner products from `measure`."""

    end: Iterate
    length: float  # s as a multiple of the direction
    expected: float  # s . the slope at the start
    bend: float  # s . y
    square: float  # s . s
    overlap: float  # y . the gradient at the end
    turn: float  # y . y


def dot(left: Array, right: Array) -> float:
    """Return an inner product without BLAS, whose idle threads would spin against the kernels'."""
    return float(np.einsum("i,i", left, right))


def _memory(size: int) -> int:
    """Return how many steps to remember. Past the cache, more cost more time than they save."""
    return 10 if size <= 1 << 20 else 4


def working_bytes(size: int, itemsize: int, *, lean: bool) -> int:
    """Return the memory that `lbfgs` holds: a direction, any history, and points with gradients."""
    return size * (5 * itemsize if lean else 4 * (2 * _memory(size) + 1) + 6 * itemsize)


class _Curvature:
    """The last few steps and gradient changes. They only steer, so float32 is enough."""

    def __init__(self, kernels: Vectors, l1: Array) -> None:
        self._kernels = kernels
        self._memory = _memory(kernels.size)
        self._l1 = l1
        history = kernels.device.empty(2 * self._memory + 1, kernels.size, np.float32)
        history[:, kernels.size :] = 0
        self._rows = history[:, : kernels.size]
        self._two_loops = kernels.two_loops(history)
        self._curvatures = [0.0] * self._memory
        self.count = 0  # Pair k lies in row k % memory.

    def add(self, start: Iterate, step: _Step) -> None:
        if step.square and (curvature := step.bend / step.square) > 1e-12:
            row = self.count % self._memory
            self.count += 1
            scale = step.square**-0.5  # A common factor cancels, and keeps float32 in range.
            end = step.end
            moved, change = self._rows[row], self._rows[self._memory + row]
            self._kernels.remember(
                self._l1, scale, start.point, end.point, start.gradient, end.gradient, moved, change
            )
            self._curvatures[row] = curvature

    def descent(self, here: Iterate) -> tuple[float, Array]:
        """Return a factor and a vector, whose product is the quasi-Newton step."""
        vector = self._rows[-1]
        self._kernels.combine(1 / here.residual, here.slope, 0.0, here.slope, vector)
        if not self.count and self._kernels.precondition:
            self._kernels.precondition(vector)
        if not self.count:
            return -min(here.residual, dot(vector, vector) ** -0.5), vector
        rows = [k % self._memory for k in range(max(0, self.count - self._memory), self.count)]
        self._two_loops(rows, self._curvatures)
        return -here.residual, vector


class _LastStep:
    """Memoryless BFGS, which mixes the last direction with the gradients at its two ends.

    It passes over a quarter as much memory. The gradient's own factor suits coordinates of about
    unit curvature at first, and then follows how far each step was from the best along its line.
    """

    def __init__(self, kernels: Vectors, start: Array) -> None:
        self._kernels = kernels
        self._direction = np.zeros_like(start)
        self.count = 0
        self._factor = _FIRST_FACTOR

    def add(self, start: Iterate, step: _Step) -> None:
        self.count = int(step.bend > 1e-12 * step.square)
        if self.count:
            self._factor *= (step.length * -step.expected / step.bend) ** 0.5
            past = (step.expected + step.bend) / step.bend  # This share of the step overshot.
            along = self._factor * (step.overlap - past * step.turn) / step.bend - past
            of_end, of_start = self._factor * (past - 1), -self._factor * past
            of_last = along * step.length
            self._kernels.combine_three(
                of_last, self._direction, of_end, step.end.gradient, of_start, start.gradient
            )

    def descent(self, here: Iterate) -> tuple[float, Array]:
        """Return a factor and a vector, whose product is the quasi-Newton step."""
        if not self.count:
            self._kernels.combine(-self._factor, here.slope, 0.0, here.slope, self._direction)
        return 1.0, self._direction


def _search(try_step: Callable[[float], _Step], loss: float, noise: float) -> _Step | None:
    """Return a step to a lower point, at which the slope has flattened if possible."""
    best = None
    size = 1.0
    has_overshot = False
    for _ in range(_MOST_TRIALS):
        step = try_step(size)
        expected, bend = step.expected, step.bend
        change = step.end.loss - loss
        if abs(change) <= noise * abs(loss):  # Rounding hides it, so use the gradients.
            change = expected + bend / 2
        if expected < 0 and change <= _SUFFICIENT_DECREASE * expected:
            best = step
            if bend >= -_FLATTENING * expected or has_overshot:
                break
            size *= 3
        elif best is not None:
            break
        else:  # Backtrack to the minimum of the interpolating parabola, within limits.
            bottom = -expected / (2 * (change - expected)) if change > expected else 0.0
            size *= min(max(bottom, 0.1), 0.5)
            has_overshot = True
            del step  # Free its vectors before the next trial makes its own.
    return best


def lbfgs(
    function: Callable[[Array], tuple[float, Array]],
    start: Array,
    l1: Array,
    noise: float,
    kernels: Vectors,
    *,
    ridge: tuple[float, Array] | None = None,
    lean: bool = False,
) -> Iterator[Iterate]:
    """Yield the start and then ever lower points, until no step makes progress.

    The loss is ``function(x)[0] + l1 @ abs(x[:len(l1)])``, with relative rounding error ``noise``.
    A ``ridge`` of l2 and some scales adds ``l2 / 2 * sum((scales * x[:len(scales)]) ** 2)``. Points
    and gradients are contiguous, and have the dtype of ``start``. A ``lean`` run keeps no history,
    and has no L1 term.
    """
    l2, scales = ridge or (0.0, l1[:0])
    scales, l1 = (each.astype(start.dtype, copy=False) for each in (scales, l1))
    curvature = _LastStep(kernels, start) if lean else _Curvature(kernels, l1)

    def visit(point: Array, origin: Iterate | None) -> tuple[Iterate, list[float]]:
        loss, gradient = function(point)
        slope = np.empty_like(gradient) if len(l1) else gradient
        there = Iterate(point, loss, loss, gradient, slope, residual=0.0)
        last = origin or there
        residual, penalty, *products = kernels.measure(
            float(l2), scales, l1, point, gradient, slope, last.point, last.gradient, last.slope
        )
        return there._replace(loss=loss + penalty, residual=residual), products

    def try_step(here: Iterate, factor: float, direction: Array, size: float) -> _Step:
        point = np.empty_like(here.point)
        kernels.advance(l1, here.point, here.slope, size * factor, direction, point)
        there, products = visit(point, here)
        return _Step(there, size, *products)

    here = visit(start, None)[0]
    yield here
    while here.residual > 0:
        factor, direction = curvature.descent(here)
        step = _search(partial(try_step, here, factor, direction), here.loss, noise)
        if step is None:
            if not curvature.count:
                return
            curvature.count = 0
            continue
        curvature.add(here, step)
        here = step.end
        yield here
