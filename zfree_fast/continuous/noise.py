"""NCE's noise for real rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.device import Device
from ..kernels.layout import Array
from ..kernels.maths.normal import stream
from ..kernels.maths.philox import new_key
from ..methods.noise import GivenNoise, Source
from ..objectives.nce import NoiseDistribution
from ..runtime.rows import Generated, Rows
from .moments import Frame


@dataclass
class MatchedGaussian:
    """The Gaussian that is standard in a whitened frame."""

    frame: Frame

    def draws(self, count: int, rng: np.random.Generator) -> Rows:
        """Return draws that take no memory."""
        key, width = new_key(rng), len(self.frame.location)

        def make(index: slice) -> Array:
            normal = stream(key, index.start * width, index.stop * width).reshape(-1, width)
            return self.frame.outward(self.frame.unturned(normal))

        return Rows(Generated((count, width), make))

    def log_q(self, block: Array) -> Array:
        """Return each row's log-density."""
        squares = (self.frame.inward(block) ** 2).sum(axis=1)
        return -(squares + block.shape[1] * math.log(2 * math.pi)) / 2 - self.frame.log_volume


def real_source(
    noise: Any,
    gaussian: Frame | None,
    rows: Rows,
    names: list[Any] | None,
    rng: np.random.Generator,
) -> Source:
    """Return the Gaussian that is standard in a frame, or without one the ``noise`` argument."""
    if gaussian is None:
        return GivenNoise(noise, rows.width).checked(rows, names, rng)
    return MatchedGaussian(gaussian)


def in_frame(
    source: Source, frame: Frame, device: Device, rng: np.random.Generator
) -> NoiseDistribution:
    """Return a source's noise distribution in a frame's coordinates."""

    def draw(count: int) -> tuple[Array, Array]:
        block = source.draws(count, rng).take(slice(None))
        return device.put(frame.inward(block)), device.xp.ones(count)

    def log_q(block: Array) -> Array:
        return device.put(source.log_q(frame.outward(device.get(block))) + frame.log_volume)

    def fixed(count: int, data: Rows) -> tuple[Rows, float]:
        return frame.view(Rows(data.colocated(source.draws(count, rng).table))), 1.0

    return NoiseDistribution(draw, log_q, fixed)
