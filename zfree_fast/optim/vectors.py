"""The solver's passes over its vectors, on threads if they are long.

One core cannot use all the memory's bandwidth, and these passes are a third of a large fit.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..kernels.layout import Array
from ..kernels.maths.simd import PANEL
from ..runtime.blocking import Blocking, cut
from ..runtime.threads import Threads

_PIECES = Blocking(least=1 << 18, most=1 << 20, multiple=PANEL)

# This applies a positive definite guess at the inverse Hessian in place, on the CPU.
Preconditioner = Callable[[Array], None]


class Vectors:
    """The kernels of `quasi_newton`, for vectors of one size. Sums are added in a fixed order."""

    def __init__(
        self, size: int, engine: Threads, precondition: Preconditioner | None = None
    ) -> None:
        self.size = size
        self.precondition = precondition
        self.device = engine.device
        self._run = engine.run
        kernels = engine.device.quasi_newton
        starts = [0] if engine.device.is_gpu else [each.start for each in cut(size, _PIECES)]
        self._pieces = list(map(slice, starts, [*starts[1:], None]))  # The last has any padding.
        self.combine = self._shared(kernels.combine)
        self.combine_three = self._shared(kernels.combine_three)
        self.advance = self._shared(kernels.advance)
        self.remember = self._shared(kernels.remember)
        self.measure = self._shared(kernels.measure, _join_measures)

    def two_loops(self, history: Array) -> Callable[[list[int], list[float]], None]:
        """Return a function that applies an inverse Hessian to the last row of a history.

        The other rows are steps, and then changes in gradient. It takes the pairs to use, oldest
        first, and every pair's inner product.
        """
        kernels: Any = self.device.quasi_newton
        if self.device.is_gpu:
            return kernels.TwoLoops(history)
        return partial(self._two_loops, self._shared(kernels.add_and_dot, sum), history)

    def _two_loops(
        self,
        add_and_dot: Callable[..., float],
        history: Array,
        rows: list[int],
        curvatures: list[float],
    ) -> None:
        """Run the two-loop recursion. Each pass applies one correction, and measures the next."""
        pairs = [(history[k], history[len(history) // 2 + k], curvatures[k]) for k in rows]
        vector = history[-1]
        amounts, amount = [], 0.0
        _, term, curvature = pairs[-1]
        scale = curvature / add_and_dot(term, 1.0, 0.0, term, term)
        for step, change, curvature in reversed(pairs):
            amounts.append(add_and_dot(vector, 1.0, amount, term, step) / curvature)
            amount, term = -amounts[-1], change
        if self.precondition:
            add_and_dot(vector, 1.0, amount, term, term)
            self.precondition(vector[: self.size])
            scale, amount = 1.0, 0.0
        for step, change, curvature in pairs:
            overlap = add_and_dot(vector, scale, amount, term, change) / curvature
            amount, term = amounts.pop() - overlap, step
            scale = 1.0
        add_and_dot(vector, 1.0, amount, term, term)

    def _shared(
        self, kernel: Callable[..., Any], join: Callable[..., Any] = lambda _: None
    ) -> Callable[..., Any]:
        """Return a kernel that takes its arrays in pieces, and joins the results."""

        def call(*arguments: Any) -> Any:
            results = [None] * len(self._pieces)

            def part(k: int) -> None:
                piece = self._pieces[k]
                results[k] = kernel(*(x if np.isscalar(x) else x[piece] for x in arguments))

            self._run([partial(part, k) for k in range(len(results))])
            return join(results)

        return kernel if len(self._pieces) == 1 else call


def _join_measures(parts: list[tuple[float, ...]]) -> tuple[float, ...]:
    table = np.array(parts)
    return float(table[:, 0].max()), *table[:, 1:].sum(axis=0).tolist()
