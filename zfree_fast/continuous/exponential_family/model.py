"""An exponential family on rows that are already its statistics: log p(t) = coef.t - log Z."""

from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ...energy.protocols import Backward, Energy
from ...kernels.device import Device
from ...kernels.layout import Array
from ...runtime.blocking import Blocking, Gradients


class Linear(Energy):
    """An `Energy` whose gradient is one padded vector."""

    def __init__(self, coef: Array, dtype: DTypeLike, device: Device) -> None:
        self.device, self.width = device, len(coef)
        self._coef = device.pad(coef, dtype)
        self.row_work = len(self._coef)
        rows = max(64, (1 << 18) // self.row_work)
        self.blocking = Blocking(rows, rows, 1).on(device, self.row_work, self.row_work)

    def linearised(self, block: Array) -> tuple[Array, Backward]:
        """Return `energy`, and `energy_gradient` as a function of the weights, to call once."""
        rows = self.device.pad(block, self._coef.dtype)
        sums = self.device.xp.zeros(len(block))
        self.device.products.add_row_dots(rows, self._coef, sums)
        return -sums, partial(self._backward, rows)

    def _backward(self, rows: Array, weights: Array) -> Gradients:
        sums = np.empty_like(self._coef)
        self.device.products.scale_rows(rows, -weights.astype(rows.dtype), rows, sums)
        return (sums,)


class LinearFamily:
    """A `Family` for whitened statistics. The penalty is on coef / spreads."""

    def __init__(self, spreads: Array, l2: float, device: Device) -> None:
        self._device = device
        self.steps = device.put((1 + l2 / spreads**2) ** -0.5)
        self.scales = self.steps / device.put(spreads)

    def model(self, point: Array, dtype: DTypeLike) -> Linear:
        """Return the model at a point."""
        return Linear(point * self.steps, dtype, self._device)

    def pull_back(self, gradients: Gradients) -> Array:
        """Return a model's gradient in these coordinates."""
        return gradients[0][: len(self.steps)] * self.steps
