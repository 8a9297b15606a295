"""The solver's passes over its vectors, on threads if they are long.

One core cannot use all the memory's bandwidth, and these passes are a third of a large fit.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..engines.blocking import Blocking, cut
from ..engines.threads import Threads
from ..kernels.maths.simd import PANEL
from ..models.precision import largest

_PIECES = Blocking(least=1 << 18, most=1 << 20, multiple=PANEL)


class Vectors:
    """The kernels of `quasi_newton`, for vectors of one size. Sums are added in a fixed order."""

    def __init__(self, size: int, engine: Threads) -> None:
        self.size, self.device, self._run = size, engine.device, engine.run
        kernels = engine.device.quasi_newton
        starts = [0] if engine.device.is_gpu else [each.start for each in cut(size, _PIECES)]
        self._pieces = list(map(slice, starts, [*starts[1:], None]))  # the last has any padding
        self.combine = self._shared(kernels.combine, lambda _: None)
        self.combine_three = self._shared(kernels.combine_three, lambda _: None)
        self.add_and_dot = self._shared(kernels.add_and_dot, sum)
        self.add_ridge = self._shared(kernels.add_ridge, sum)
        self.along_step = self._shared(kernels.along_step, partial(np.sum, axis=0))
        self.largest = self._shared(largest, np.max)

    def _shared(self, kernel: Callable[..., Any], join: Callable[..., Any]) -> Callable[..., Any]:
        """Return a kernel that takes its arrays in pieces, and joins the results."""

        def call(*arguments: Any) -> Any:
            results = [None] * len(self._pieces)

            def part(k: int) -> None:
                piece = self._pieces[k]
                results[k] = kernel(*(x if np.isscalar(x) else x[piece] for x in arguments))

            self._run([partial(part, k) for k in range(len(results))])
            return join(results)

        return kernel if len(self._pieces) == 1 else call
